"""Export a Hugging Face cross-encoder or tagger to ONNX: python -m benchmarks.export_reranker MODEL FOLDER."""

import argparse
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Must be set before onnxruntime is imported.

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from transformers import AutoModel, AutoModelForSequenceClassification, AutoModelForTokenClassification, AutoTokenizer

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class HiddenStates(torch.nn.Module):  # type: ignore[misc]
    """An encoder that takes only `INPUTS`. The exporter can't call a bare one, with all its optional arguments."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)[0]


def export(name: str, folder: Path, is_tagger: bool, is_embedder: bool) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    loader = AutoModelForTokenClassification if is_tagger else AutoModelForSequenceClassification
    model = (AutoModel if is_embedder else loader).from_pretrained(name, attn_implementation="eager")
    folder.mkdir(parents=True, exist_ok=True)
    # Saved first: encoding the example below leaves its padding switched on.
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    # Unequal lengths, so that the trace includes the masking of padding.
    example = tokenizer(
        ["why", "why was this chosen"],
        ["it works", "it was the simplest option"],
        padding=True,
        return_token_type_ids=True,
        return_tensors="pt",
    )
    by_token = {0: "batch", 1: "length"}
    if is_tagger:
        model.config.save_pretrained(folder)  # It names the labels.
    torch.onnx.export(
        (HiddenStates(model) if is_embedder else model).eval(),
        (),
        folder / "model.onnx",
        kwargs={key: example[key] for key in INPUTS},
        input_names=INPUTS,
        output_names=["logits"],
        dynamic_axes=dict.fromkeys(INPUTS, by_token)
        | {"logits": by_token if is_tagger or is_embedder else {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    quantize_dynamic(
        folder / "model.onnx",
        folder / "model_quantized.onnx",
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=True,  # Avoids saturation on x86 processors without VNNI.
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face model name or a local folder")
    parser.add_argument("folder", type=Path, help="where to write the files")
    parser.add_argument("--tagger", action="store_true", help="the model labels tokens, as for named entities")
    parser.add_argument("--embedder", action="store_true", help="the model embeds text, for embedder.model")
    args = parser.parse_args()
    export(args.model, args.folder, args.tagger, args.embedder)
