"""Writes resnet18.onnx and labels.txt for classify_image.c, from timm's pretrained ResNet-18."""

from pathlib import Path

import timm
import torch


def main() -> None:
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    image = torch.zeros(1, 3, 224, 224)
    torch.onnx.export(network, (image,), "resnet18.onnx", input_names=["image"], verbose=False)
    labels = timm.data.ImageNetInfo().label_descriptions()
    Path("labels.txt").write_text("".join(f"{label}\n" for label in labels))


if __name__ == "__main__":
    main()
