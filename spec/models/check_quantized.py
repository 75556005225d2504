"""Perplexity in each block format, against llama.cpp on the same file, which llama.cpp quantizes."""

from __future__ import annotations

import ctypes
import math
from pathlib import Path

import llama_cpp
import torch
from checker import ROOT, Checker

# llama.cpp's numbers. Where a row is too short for blocks of 256, it uses blocks of 32 with more bits.
FILE_TYPES = {"q4_0": 2, "q4_1": 3, "q5_0": 8, "q5_1": 9, "q8_0": 7, "q4_k": 14, "q5_k": 16, "q6_k": 18}
TOKENS, LIMIT = 512, 0.01
SILENCE = llama_cpp.llama_log_callback(lambda *_: None)

OURS = """local path, ids, format = ...
    local model, has_format = mx.models.load(path), false
    for _, parameter in pairs(model:collect_params()) do has_format = has_format or parameter.format == format end
    assert(has_format, 'the file has no weight in ' .. format)
    ids = mx.nd.array({ ids }, { dtype = 'int32' })
    local scores = model(ids[{ {}, { 1, -2 } }]):log_softmax()
    return -mx.nd.pick(scores, ids[{ {}, { 2, -1 } }]):mean():item()"""


def quantize(source: Path, target: Path, file_type: int) -> None:
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = file_type
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp could not quantize {source}")


def run(checker: Checker) -> None:
    llama_cpp.llama_log_set(SILENCE, None)
    text = (ROOT / "LICENSE").read_bytes()
    for name in checker.models(["HuggingFaceTB/SmolLM2-135M"]):
        print(f"{name}: perplexity over {TOKENS} tokens, against llama.cpp {llama_cpp.__version__}")
        whole, path = checker.scratch / "whole.gguf", checker.scratch / "quantized.gguf"
        checker.lua("mx.models.load(..., { dtype = 'auto' }):save((select(2, ...)))", name, whole)
        for form, file_type in FILE_TYPES.items():
            quantize(whole, path, file_type)
            peer = llama_cpp.Llama(str(path), n_ctx=TOKENS, logits_all=True, verbose=False)
            ids = peer.tokenize(text)[: TOKENS + 1]
            peer.eval(ids[:-1])
            loss = torch.nn.functional.cross_entropy(torch.from_numpy(peer.scores[:TOKENS]), torch.tensor(ids[1:]))
            peer.close()
            expected, actual = math.exp(loss), math.exp(checker.lua(OURS, path, ids, form))
            change = actual / expected - 1
            checker.report(form, f"{actual:.3f} for {expected:.3f}, {change:+.2%}", abs(change) <= LIMIT)
