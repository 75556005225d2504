"""Checks published models against transformers and timm: tokens, logits, generation and fine-tuning."""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from reference import STEPS, TEXTS, of_gpt2, of_resnet
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
MODELS = ["timm/resnet18.a1_in1k", "distilbert/distilgpt2", "openai-community/gpt2"]
LIMITS = {"logits": 1e-3, "generated": 0, "losses": 2e-3, "pixels": 1e-5, "saved": 0}


class Checker:
    def __init__(self, mxlua, scratch):
        self.mxlua, self.scratch, self.failures = mxlua, Path(scratch), 0

    def run(self, *words, text=None):
        environment = os.environ | {"LUA_PATH_5_4": "scripts/?.lua;;"}
        command = [self.mxlua, *map(str, words)]
        return subprocess.check_output(command, input=text, encoding="utf-8", cwd=ROOT, env=environment)

    def lua(self, script, *values):
        """The script gets the values as JSON, and what it returns comes back as JSON."""
        call = f"(function(...) {script} end)(table.unpack(mx.json.decode(io.read 'a')))"
        return json.loads(self.run("-e", f"io.write(mx.json.encode({call} or false))", text=json.dumps(values)))

    def fetch(self, model, *files):
        script = (
            "local model, files, path = ... for _, f in ipairs(files) do path = require 'models.hub'.path(model, f) end"
        )
        return str(Path(self.lua(f"{script} return path", model, files)).parent)

    def report(self, what, figure, passed):
        print(f"  {what:<12}{figure}{'' if passed else '  FAILED'}", flush=True)
        self.failures += not passed

    def compare(self, what, expected, actual):
        error = (expected.double() - actual.double()).abs().max().item()
        ends = f"; from {actual[0]:.4f} to {actual[-1]:.4f}" if what == "losses" else ""
        passed = expected.shape == actual.shape and error <= LIMITS[what]
        self.report(what, f"{error:.1e} at most, in {expected.numel()} values{ends}", passed)

    def follow(self, kind, folder, reference):
        given, results = self.scratch / "reference.safetensors", self.scratch / "ours.safetensors"
        save_file(reference, given)
        self.run("spec/models/ours.lua", kind, folder, given, results)
        for what, actual in sorted(load_file(results).items()):
            self.compare(what, reference[what], actual)

    def round_trip(self, kind, folder, load):
        """The peer must read the weights that we save as it reads the published ones."""
        script = f"local p, from, to = require 'models.pretrained', ... local net, config = p.{kind}(from)"
        self.lua(f"{script} p.save_{kind}(net, config, to)", folder, str(self.scratch / kind))
        flat = (
            torch.nn.utils.parameters_to_vector(load(f).parameters()).detach() for f in (folder, self.scratch / kind)
        )
        self.compare("saved", *flat)

    def tokens(self, folder):
        # Characters that are old enough for every library to agree on their classes.
        known = [chr(code) for code in range(0x1FB00) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
        draw, pieces = random.Random(1), [*" \n\t'smtd,1", "  ", "'ll", "the", "😀"]
        texts = TEXTS + [page.read_text() for page in sorted(ROOT.glob("docs/*.md"))]
        texts += [
            "".join(draw.choice(draw.choice([known, known[:2000], pieces])) for _ in range(60)) for _ in range(2000)
        ]
        peer = transformers.AutoTokenizer.from_pretrained(folder)
        expected = peer(texts)["input_ids"]
        script = """local path, texts = ... local tokenizer = mx.text.BPETokenizer(path)
            for i, text in ipairs(texts) do texts[i] = mx.json.list(tokenizer:encode(text)) end return texts"""
        actual = self.lua(script, f"{folder}/tokenizer.json", texts)
        wrong = sum(a != b for a, b in zip(expected, actual, strict=True))
        self.report("tokens", f"{wrong} of {len(texts)} texts differ, in {sum(map(len, expected))} tokens", not wrong)
        return peer

    def gpt2(self, model):
        folder = self.fetch(model, "config.json", "tokenizer.json", "model.safetensors")
        ids = self.tokens(folder)((ROOT / "LICENSE").read_text().replace("   ", ""))["input_ids"]
        samples = torch.tensor(ids[: 4 * 2 * 33]).reshape(4, 2, 33).repeat(STEPS // 4, 1, 1)
        load = transformers.GPT2LMHeadModel.from_pretrained
        self.follow("gpt2", folder, of_gpt2(load(folder), samples, 5e-5))
        self.round_trip("gpt2", folder, load)

    def resnet(self, model):
        def load(folder):
            return timm.create_model(f"local-dir:{folder}", pretrained=True)

        folder = self.fetch(model, "config.json", "model.safetensors")
        net, picture, prepared = load(folder), self.scratch / "picture.png", self.scratch / "prepared.npy"
        Image.effect_mandelbrot((501, 333), (-2, -1, 1, 1), 50).convert("RGB").save(picture)
        script = """local folder, picture, to = ... local config = require 'models.pretrained'.config(folder)
            mx.nd.save(to, require 'models.images'.for_testing(config)(mx.image.imread(picture)))"""
        self.lua(script, folder, str(picture), str(prepared))
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
        self.compare("pixels", transform(Image.open(picture)), torch.from_numpy(np.load(prepared)))

        labels = torch.randint(4, (STEPS, 8))  # A class is a width of stripes.
        stripes = torch.sin(torch.arange(96) * (labels[..., None] + 1) / 8)[:, :, None, None]
        self.follow("resnet", folder, of_resnet(net, stripes + torch.randn(STEPS, 8, 3, 96, 96) / 2, labels, 1e-3))
        self.round_trip("resnet", folder, load)


def main():
    parser = argparse.ArgumentParser(prog="./dev models", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"folders or names; by default {', '.join(MODELS)}")
    parser.add_argument("--mxlua", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("Differences from", ", ".join(f"{peer.__name__} {peer.__version__}" for peer in (torch, transformers, timm)))
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(os.path.abspath(options.mxlua), scratch)
        for model in options.models:
            print(model, flush=True)
            torch.manual_seed(1)
            model = os.path.abspath(model) if os.path.isdir(model) else model
            config = json.loads(Path(checker.fetch(model, "config.json"), "config.json").read_text())
            (checker.resnet if "architecture" in config else checker.gpt2)(model)
    sys.exit(f"{checker.failures} checks failed" if checker.failures else 0)


if __name__ == "__main__":
    main()
