"""Published encoders of texts and images against their libraries. The specs do the same for tiny random ones."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import encoders
import timm
import torch
import transformers
from checker import Checker
from PIL import Image

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "timm/resnet18.a1_in1k",
]
RATE = 1e-3
LIMITS = {"tokens": 0, "pixels": 1e-5, "losses": 2e-3}


def follow(checker: Checker, kind: str, expected: encoders.Arrays, *values: object) -> None:
    actual = checker.arrays(f"return require 'spec.models.encoders'.{kind}(...)", expected, *values)
    for what in sorted(set(expected) - {"ids", "lengths", "types", "labels", "rate"}):
        checker.compare(what.removesuffix("_outputs"), expected[what], actual[what], LIMITS.get(what, 1e-3))


def load_timm(folder: Path) -> torch.nn.Module:
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def load_whole(folder: Path) -> torch.nn.Module:
    """As the class that the folder names, which must lack nothing and leave nothing over."""
    name = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, found = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(found.values()), found
    return model


def logits_of(net: torch.nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    options = {"interpolate_pos_encoding": True} if isinstance(net, transformers.ViTPreTrainedModel) else {}
    outputs = net(inputs, **options)
    return getattr(outputs, "logits", outputs)


def new_head(checker: Checker, folder: Path, inputs: torch.Tensor, load: Callable[[Path], torch.nn.Module]) -> Path:
    """The peer must read a classifier that we made and saved, and score as we do."""
    saved = checker.scratch / f"{folder.name}-classifier"
    script = """local given, from, to = ...
        local model = mx.models.load(from, { num_labels = 3 }):set_labels { 'a', 'b', 'c' }
        model:save(to)
        return { logits = model(given.inputs) }"""
    actual = checker.arrays(script, {"inputs": inputs}, folder, saved)["logits"]
    checker.compare("new head", logits_of(load(saved), inputs), actual)
    return saved


def learn_stripes(checker: Checker, folder: Path, load: Callable[[Path], torch.nn.Module]) -> None:
    """A class is a width of stripes. With fewer or smoother images, BatchNorm would make training chaotic."""
    labels = torch.arange(8) % 3
    pixels = torch.sin(torch.arange(96) * (labels[:, None] + 1) / 8)[:, None, None] + torch.randn(8, 3, 96, 96) / 2
    saved = new_head(checker, folder, pixels, load)
    net = load(saved)
    expected = encoders.losses_of(net, lambda: logits_of(net, pixels), labels, RATE / 10) | {"pixels": pixels}
    actual = checker.arrays("return require 'spec.models.encoders'.training(...)", expected, saved)
    checker.compare("losses", expected["losses"], actual["losses"], LIMITS["losses"])


def check(checker: Checker, folder: Path, images: list[Path]) -> None:
    kind, saved = json.loads((folder / "config.json").read_text()).get("model_type"), checker.scratch / folder.name
    checker.lua("local from, to = ... mx.models.load(from):save(to)", folder, saved)
    if not kind:
        expected = encoders.of_timm(load_timm(folder), images, 0)
        follow(checker, "images", expected, folder, images)
        checker.compare("saved", expected["outputs"], load_timm(saved)(expected["pixels"]), 1e-5)
        learn_stripes(checker, folder, load_timm)
    elif kind in ("vit", "dinov2", "resnet"):
        expected = encoders.of_images(folder, images, 0)
        follow(checker, "images", expected, folder, images)
        checker.compare("saved", expected["outputs"], encoders.of_images(saved, images, 0)["outputs"], 1e-5)
        learn_stripes(checker, folder, load_whole)
    else:
        expected = encoders.of_text(folder, RATE)
        follow(checker, "text", expected, folder)
        what = next(what for what in ("embeddings", "ranks", "scores", "outputs") if what in expected)
        checker.compare("saved", expected[what], encoders.of_text(saved, 0)[what], 1e-5)
        classifier = new_head(checker, folder, expected["ids"][:1, :8], load_whole)
        trained = encoders.of_text(classifier, RATE)
        actual = checker.arrays("return require 'spec.models.encoders'.text(...)", trained, classifier)
        checker.compare("losses", trained["losses"], actual["losses"], LIMITS["losses"])


def run(checker: Checker) -> None:
    images = [checker.scratch / "wide.png", checker.scratch / "tall.jpg"]
    for path, size in zip(images, [(501, 333), (300, 431)], strict=True):
        bands = [Image.effect_mandelbrot(size, (-2, -1, 1, 1), depth) for depth in (20, 50, 120)]
        Image.merge("RGB", bands).save(path)
    for name in checker.models(MODELS):
        print(name, flush=True)
        check(checker, Path(checker.fetch(name)), images)
