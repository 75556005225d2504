"""The ONNX models that mx.onnx.load is compared on: published files, and PyTorch's exports by both of its exporters.

As a script, it writes NAME.onnx for each into a folder, with NAME.npz, which holds inputs as `RUN:in:NAME` and
ONNX Runtime's outputs as `RUN:out:NAME`. The second run has other lengths wherever the model leaves them free.
"""

from __future__ import annotations

import dataclasses
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

Inputs = dict[str, np.ndarray]


def pixels(run: int, side: int = 224) -> Inputs:
    return {"pixels": np.random.default_rng(run).standard_normal((1 + run, 3, side, side), np.float32)}


def tokens(run: int) -> Inputs:
    ids = np.random.default_rng(run).integers(1000, 20000, (1 + 2 * run, 32 - 13 * run))
    mask = np.ones_like(ids)
    mask[1:, -5:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def sentences(run: int) -> Inputs:
    inputs = tokens(run)
    return inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])}


def phonemes(run: int) -> Inputs:
    """A greeting, once or twice, with the marks for the start and end, and a gap after each phoneme."""
    spoken = [1, *[20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 10, 3] * (1 + run)]
    ids = np.array([[number for phoneme in spoken for number in (phoneme, 0)] + [2]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}


def translations(run: int) -> Inputs:
    inputs = tokens(run)
    return inputs | {"decoder_input_ids": inputs["input_ids"][:, : 7 + run].copy()}


def settled(model: torch.nn.Module, side: int = 96) -> torch.nn.Module:
    """Gives a new network the statistics of one batch, without which its outputs would vanish."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model.train()(torch.randn(4, 3, side, side))
    return model


class UNet(torch.nn.Module):
    """With transposed convolutions at one level, and interpolation at the other."""

    def __init__(self) -> None:
        super().__init__()
        nn = torch.nn

        def stage(inputs: int, outputs: int) -> nn.Module:
            first = nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
            second = nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()
            return nn.Sequential(*first, *second)

        self.down = nn.ModuleList([stage(3, 16), stage(16, 32), stage(32, 64)])
        self.widen, self.up = nn.ConvTranspose2d(64, 32, 2, 2), nn.ModuleList([stage(64, 32), stage(48, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        functional = torch.nn.functional
        fine = self.down[0](x)
        middle = self.down[1](functional.max_pool2d(fine, 2))
        x = self.widen(self.down[2](functional.max_pool2d(middle, 2)))
        x = self.up[0](torch.cat([x, middle], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.up[1](torch.cat([x, fine], 1)))


class Call(torch.nn.Module):
    """One of transformers' models, with inputs in order and a tuple of outputs."""

    def __init__(self, model: torch.nn.Module, inputs: str, outputs: str, **settings: bool) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs, self.settings = model, inputs.split(), outputs.split(), settings

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.model(**dict(zip(self.inputs, inputs, strict=True)), **self.settings)
        return tuple(results[name] for name in self.outputs)


def detr() -> torch.nn.Module:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Call(model, "pixel_values", "logits pred_boxes")


def t5() -> torch.nn.Module:
    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    return Call(model, "input_ids attention_mask decoder_input_ids", "logits", use_cache=False)


def mobilenet() -> torch.nn.Module:
    return settled(torchvision.models.mobilenet_v3_large())


@dataclasses.dataclass
class Model:
    inputs: Callable[[int], Inputs]
    make: Callable[[], torch.nn.Module] | None = None
    published: tuple[str, str] | None = None
    has_both_exporters: bool = True


PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

MODELS = {
    "minilm": Model(sentences, published=("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
    "minilm_quantized": Model(sentences, published=("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")),
    "piper": Model(phonemes, published=("rhasspy/piper-voices", PIPER)),
    "mobilenet": Model(pixels, mobilenet),
    "resnet": Model(pixels, lambda: timm.create_model("resnet50.a1_in1k", pretrained=True), has_both_exporters=False),
    "unet": Model(lambda run: pixels(run, 64), lambda: settled(UNet())),
    "efficientnet": Model(pixels, lambda: settled(torchvision.models.efficientnet_b0())),
    "convnext": Model(pixels, lambda: timm.create_model("convnext_atto", ls_init_value=0.5)),
    "vit": Model(pixels, lambda: timm.create_model("vit_tiny_patch16_224")),
    "t5": Model(translations, t5, has_both_exporters=False),
    "detr": Model(lambda run: pixels(run, 160), detr, has_both_exporters=False),
}

NAMES = [*MODELS, *(name + "_dynamo" for name, model in MODELS.items() if model.make and model.has_both_exporters)]


def export(module: torch.nn.Module, inputs: Inputs, path: Path, dynamo: bool) -> None:
    """With a free batch, and for text a free length."""
    axes = {name: {0: "batch"} | ({1: name.split("_")[0]} if x.ndim == 2 else {}) for name, x in inputs.items()}
    if "attention_mask" in axes:
        axes["attention_mask"] = axes["input_ids"]
    shapes = tuple(axes.values())
    free = {"dynamic_shapes": (shapes,) if isinstance(module, Call) else shapes} if dynamo else {"dynamic_axes": axes}
    examples = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(module.eval(), examples, path, input_names=list(inputs), dynamo=dynamo, verbose=False, **free)


def run_onnx(path: Path, inputs: Inputs) -> Inputs:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return dict(zip([port.name for port in session.get_outputs()], session.run(None, inputs), strict=True))


def prepare(name: str, folder: Path) -> Path:
    """Writes a model and its runs, unless they are there."""
    model, path = MODELS[name.removesuffix("_dynamo")], folder / f"{name}.onnx"
    if path.with_suffix(".npz").exists():
        return path
    if model.published:
        shutil.copyfile(hf_hub_download(*model.published), path)
    else:
        torch.manual_seed(0)
        export(model.make(), model.inputs(1), path, name.endswith("_dynamo"))
    arrays = {}
    for run in range(2):
        inputs = model.inputs(run)
        arrays |= {f"{run}:in:{key}": x for key, x in inputs.items()}
        arrays |= {f"{run}:out:{key}": x for key, x in run_onnx(path, inputs).items()}
    np.savez(path.with_suffix(".npz"), **arrays)
    return path


if __name__ == "__main__":
    for chosen in sys.argv[2:] or NAMES:
        print(prepare(chosen, Path(sys.argv[1])), flush=True)
