"""Language models against transformers, random and published: logits, greedy tokens, gradients, training and saving."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from checker import ROOT, Checker
from decoders import TINY, random_model, reference
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel

MODELS = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"]
LIMITS = {"logits": 1e-3, "generated": 0, "penalised": 0, "gradients": 1e-3, "losses": 2e-3}
STEPS = 20


def load(folder: str | Path, loader: Any = AutoModelForCausalLM) -> PreTrainedModel:
    model, found = loader.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(found.values()), found
    return model


def follow(checker: Checker, folder: str | Path, samples: Tensor, rate: float) -> None:
    expected = reference(load(folder), samples, rate)
    actual = checker.arrays("return require 'spec.models.decoders' (...)", expected, folder)
    for what, limit in LIMITS.items():
        checker.compare(what, expected[what], actual[what], limit)
    saved = checker.scratch / "saved"
    checker.lua("local from, to = ... mx.models.load(from):save(to)", folder, saved)
    with torch.no_grad():
        checker.compare("saved", *(load(source)(samples[0]).logits for source in (folder, saved)), 1e-5)


def classify(checker: Checker, folder: Path) -> None:
    """transformers must read the head that we add, and score as we do."""
    ids, saved = torch.tensor([[5, 9, 7, 3], [8, 4, 0, 0]]), checker.scratch / "classifier"
    script = """local given, from, to = ...
        local model = mx.models.load(from, { num_labels = 3, config = { pad_token_id = 0, initializer_range = 1 } })
        model:save(to)
        return { scores = model(given.ids, { valid_length = mx.nd.array { 4, 2 } }) }"""
    actual = checker.arrays(script, {"ids": ids}, folder, saved)["scores"]
    checker.compare("classifier", load(saved, AutoModelForSequenceClassification)(ids).logits, actual)


def run(checker: Checker) -> None:
    published = checker.models(MODELS)
    for kind in TINY if published is MODELS else []:
        print(f"a random {kind}", flush=True)
        folder = checker.scratch / kind
        random_model(kind).save_pretrained(folder)
        follow(checker, folder, torch.randint(48, (STEPS, 2, 21)), 1e-3)
        classify(checker, folder)
    for name in published:
        print(name, flush=True)
        snapshot = checker.fetch(name)
        ids = AutoTokenizer.from_pretrained(snapshot)((ROOT / "LICENSE").read_text().replace("   ", ""))["input_ids"]
        follow(checker, snapshot, torch.tensor(ids[: 4 * 2 * 33]).reshape(4, 2, 33).repeat(STEPS // 4, 1, 1), 5e-5)
