"""The models that the benchmarks use, and where their files lie."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Model:
    """One ONNX file: a network, and the way it is exported."""

    name: str
    title: str
    # "timm:NAME", "torchvision:NAME" and "config:NAME" have random weights; "timm-hub:ID" and
    # "hub:ID" are pretrained; "file:ID" is an ONNX file as published on Hugging Face.
    # "optimum:ID" is a decoder with its cache; "n-bits:LAYERS,LEVEL" is made-up MatMulNBits.
    # "published:" and "detector:" have their writers in published_models.py and detector_models.py.
    # "quantise:dynamic" and "quantise:static" are what ONNX Runtime's tools make of `original`.
    source: str
    batch: int = 1
    image_size: int = 224
    exporter: Literal["torchscript", "dynamo"] = "torchscript"
    # Leaves batch and sequence length free and uses PyTorch's fused attention, as general-purpose
    # exports do. Timed models have fixed shapes and plain attention, which the peers fuse best.
    free_dims: bool = False
    tolerance: float = 1e-3  # of accuracy.model_error
    original: "Model | None" = None  # the float32 model, if this one is in int8
    ranges: tuple[str, ...] = ()  # of a published model, each as `--dim` takes it
    # Rounding changes its waveform throughout, in ONNX Runtime too, so only the sound is compared.
    is_chaotic: bool = False
    score_column: int | None = None  # of a detector's outputs, when they are set side by side

    @property
    def dimensions(self) -> tuple[str, str]:
        """What a text model with free dimensions calls its batch and its length."""
        is_published = self.source.startswith("file:")
        return ("batch_size", "sequence_length") if is_published else ("batch", "sequence")


@dataclass(frozen=True)
class Files:
    """An exported model. `expected` holds ONNX Runtime's outputs, and is written last."""

    onnx: Path
    inputs: Path
    expected: Path

    @staticmethod
    def of(model: Model, folder: Path) -> "Files":
        suffixes = (".onnx", ".npz", ".expected.npz")
        return Files(*(folder / "models" / (model.name + suffix) for suffix in suffixes))

    @property
    def samples(self) -> Path:
        """For an int8 model: real inputs, stacked, and as "original" their outputs in float32."""
        return self.onnx.with_suffix(".samples.npz")

    def size(self) -> int:
        """Bytes of the model, external data included."""
        return sum(path.stat().st_size for path in self.onnx.parent.glob(self.onnx.name + "*"))


def load_arrays(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


def sentences(ports: Iterable[str], batch: int, length: int) -> Arrays:
    """Random tokens. Each row after the first has padding at its end."""
    random = np.random.default_rng([batch, length])
    ends = np.array([length, *random.integers(1, length + 1, batch - 1)])
    mask = (np.arange(length) < ends[:, None]).astype(np.int64)
    arrays = {
        "input_ids": random.integers(1000, 20000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": (np.arange(length) >= length // 3) * mask,
    }
    return {name: arrays[name] for name in ports}


def both_exporters(name: str, title: str, source: str) -> list[Model]:
    return [
        Model(f"{name}_torchscript", f"{title}, TorchScript", source, free_dims=True),
        Model(f"{name}_dynamo", f"{title}, dynamo", source, exporter="dynamo", free_dims=True),
    ]


def in_int8(name: str, title: str, source: str, original: Model) -> Model:
    # One level that rounds the other way changes many in the next layer, so two right results
    # differ by about as much as either differs from the original.
    return replace(
        original, name=f"{name}_int8", title=title, source=source, tolerance=0.5, original=original
    )


RESNET50 = "timm-hub:resnet50.a1_in1k"
MINILM = "hub:sentence-transformers/all-MiniLM-L6-v2"
BERT = "hub:google-bert/bert-base-uncased"
GPT2 = "hub:openai-community/gpt2"
VIT = "hub:google/vit-base-patch16-224"

TIMED = [
    Model("resnet18", "ResNet-18", "timm-hub:resnet18.a1_in1k", tolerance=1e-4),
    Model("resnet50", "ResNet-50", RESNET50, tolerance=1e-4),
    Model("mobilenet_v2", "MobileNetV2", "torchvision:mobilenet_v2", tolerance=1e-4),
    Model("efficientnet_b0", "EfficientNet-B0", "torchvision:efficientnet_b0"),
    Model("googlenet", "GoogLeNet", "torchvision:googlenet"),
    Model("minilm", "MiniLM-L6", MINILM),
    Model("bert_base", "BERT-base", BERT),
    Model("gpt2", "GPT-2", GPT2),
    Model("vit_base", "ViT-base", VIT),
]

BATCHED = [
    Model("resnet50_batch8", "ResNet-50, batch 8", RESNET50, batch=8, tolerance=1e-4),
    Model("minilm_batch8", "MiniLM-L6, batch 8", MINILM, batch=8),
]

EVERYDAY = [
    Model("minilm_xenova", "MiniLM-L6, Xenova", "file:Xenova/all-MiniLM-L6-v2", free_dims=True),
    *both_exporters("bert_base", "BERT-base", BERT),
    *both_exporters("roberta_base", "RoBERTa-base", "hub:FacebookAI/roberta-base"),
    *both_exporters("gpt2", "GPT-2", GPT2),
    *both_exporters("vit_base", "ViT-base", VIT),
    Model("resnet18_dynamo", "ResNet-18, dynamo", TIMED[0].source, exporter="dynamo"),
]

# The rest of the models in the FamilySeer and Transfer-Tuning papers.
PAPERS = [
    Model("alexnet", "AlexNet", "torchvision:alexnet"),
    Model("vgg16", "VGG-16", "torchvision:vgg16"),
    Model("mobilenet_v1", "MobileNet", "timm:mobilenetv1_100"),
    Model("mnasnet", "MnasNet", "torchvision:mnasnet1_0"),
    Model("efficientnet_b4", "EfficientNet-B4", "torchvision:efficientnet_b4", image_size=380),
    Model("resnet152_v2", "ResNet-152 v2", "timm:resnetv2_152"),
    Model("mobilebert", "MobileBERT", "config:mobilebert"),
    Model("bert_large", "BERT-Large", "config:bert-large"),
    Model("roberta_large", "RoBERTa-Large", "config:roberta-large"),
    Model("vit_huge", "ViT-Huge", "config:vit-huge"),
]

SMOLLM2 = "optimum:HuggingFaceTB/SmolLM2-135M-Instruct"

NARROW = [
    Model("smollm2", "SmolLM2-135M, one token", SMOLLM2, free_dims=True),
    Model("four_bits_1", "4 bits, 1 row, 12 layers", "n-bits:12,0"),
    Model("four_bits_1_int8", "The same, int8 data allowed", "n-bits:12,4", tolerance=2e-2),
    Model("four_bits_128", "4 bits, 128 rows", "n-bits:1,0", batch=128),
    Model("four_bits_128_int8", "The same, int8 data allowed", "n-bits:1,4", 128, tolerance=2e-2),
]

ALL = TIMED + BATCHED + EVERYDAY + PAPERS
BY_NAME = {model.name: model for model in ALL + NARROW}

MOBILENET = Model("mobilenet_v2_timm", "MobileNetV2, timm", "timm-hub:mobilenetv2_100.ra_in1k")
QUANTISED = [
    in_int8("minilm", "MiniLM-L6", "file:Xenova/all-MiniLM-L6-v2", BY_NAME["minilm_xenova"]),
    in_int8("bert_base", "BERT-base", "quantise:dynamic", BY_NAME["bert_base"]),
    in_int8("resnet50", "ResNet-50", "quantise:static", BY_NAME["resnet50"]),
    in_int8("mobilenet_v2", "MobileNetV2", "quantise:static", MOBILENET),
]
BY_NAME |= {model.name: model for model in QUANTISED}


def published(name: str, title: str, *ranges: str, **others: Any) -> Model:
    return Model(name, title, "published:", ranges=ranges, **others)


OCR_BATCH, OCR_SIDE = "DynamicDimension.0=1", "DynamicDimension.{}=32..1280"
KOKORO = ("sequence_length=2..510", "encoder_Range=1..2000")
DECODER = ("sequence_length=1..512@1", "past_sequence_length=0..4095@256")
WHISPER = (
    "batch_size=1",
    "decoder_sequence_length=1..8@1",
    "past_decoder_sequence_length=0..440",
    "encoder_sequence_length=1500",
)

PUBLISHED = [
    published("silero_vad", "silero-vad", "input.0=1", "input.1=288..576@576", "state.1=1"),
    published("silero_vad_sequence", "silero-vad, 300 frames", "sequence_length=1..2000"),
    published("ocr_detector", "OCR detector", OCR_BATCH, OCR_SIDE.format(1), OCR_SIDE.format(2)),
    published("ocr_recogniser", "OCR recogniser", OCR_BATCH, OCR_SIDE.format(1)),
    published("whisper_encoder", "Whisper-tiny, encoder"),
    published("whisper_decoder", "Whisper-tiny, one token", *WHISPER),
    published("piper", "Piper", "batch_size=1", "phonemes=1..400", "Range=1..2000", tolerance=1e-2),
    published("kokoro", "Kokoro", *KOKORO, tolerance=0.7, is_chaotic=True),
    published("kokoro_int8", "Kokoro, int8", *KOKORO, tolerance=0.7, is_chaotic=True),
    published("smollm2_int4", "SmolLM2, 4 bits, one token", *DECODER, tolerance=0.1),
    Model("ssdlite", "SSDlite", "detector:", score_column=4),
    Model("faster_rcnn", "Faster R-CNN MobileNet", "detector:", score_column=5),
    Model("yolo11n", "YOLO11n", "detector:", score_column=4),
]
FREE_YOLO = Model(
    "yolo11n_free",
    "YOLO11n, without NMS",
    "detector:",
    ranges=("batch=1", "height=32..1280", "width=32..1280"),
)
BY_NAME |= {model.name: model for model in [*PUBLISHED, FREE_YOLO]}


def named(*names: str) -> list[Model]:
    return [BY_NAME[name] for name in names]
