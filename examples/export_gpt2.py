"""Writes GPT-2 with a key-value cache, and its tokenizer, for generate_text.py.

The inputs are the new tokens, a mask over all tokens so far, and each layer's past keys and values.
The outputs are the next token's logits, and the keys and values with the new tokens' appended.
"""

import argparse
from pathlib import Path

import torch
import transformers


class Step(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = transformers.DynamicCache(config=self.network.config)
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        result = self.network(ids, attention_mask=mask, past_key_values=cache, logits_to_keep=1)
        present = [part for layer in cache.layers for part in (layer.keys, layer.values)]
        return [result.logits[:, -1], *present]


def export(name: str, path: Path) -> None:
    network = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    config = network.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    ids, mask = torch.zeros(2, 3, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    past = [torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    axes = {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {f"past.{part}": {0: "batch", 2: "past"} for part in parts}
    torch.onnx.export(
        Step(network).eval(),
        (ids, mask, past),
        path,
        input_names=list(axes),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="on Hugging Face")
    parser.add_argument("--folder", type=Path, default=Path("gpt2"))
    options = parser.parse_args()
    transformers.AutoTokenizer.from_pretrained(options.model).save_pretrained(options.folder)
    export(options.model, options.folder / "model.onnx")


if __name__ == "__main__":
    main()
