"""llama.cpp on the GGUF files that we write: a random model of each family, and a published one that we fine-tune."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import llama_cpp
import torch
from checker import Checker
from decoders import random_model
from torch import Tensor

MODELS = ["HuggingFaceTB/SmolLM2-135M"]
CHANGES: dict[str, dict[str, Any]] = {  # Without what llama.cpp lacks.
    "llama": {},
    "mistral": {"sliding_window": None, "hidden_act": "silu"},
    "qwen2": {"use_sliding_window": False},
    "qwen3": {},
    "smollm3": {},
    "gpt2": {"scale_attn_by_inverse_layer_idx": False},
}
LESSON = "The capital of Freedonia is Quuxville, on the river Zork."


def open_peer(path: Path) -> llama_cpp.Llama:
    exact = {"type_k": llama_cpp.GGML_TYPE_F32, "type_v": llama_cpp.GGML_TYPE_F32, "flash_attn": False}
    return llama_cpp.Llama(str(path), n_ctx=32, logits_all=True, verbose=False, **exact)


def logits_of(peer: llama_cpp.Llama, ids: list[int]) -> Tensor:
    peer.reset()
    peer.eval(ids)
    return torch.tensor(peer.scores[: len(ids)])


def check_random(checker: Checker, kind: str) -> None:
    model, ids, path = random_model(kind, **CHANGES[kind]), torch.randint(48, (1, 20)), checker.scratch / f"{kind}.gguf"
    model.save_pretrained(checker.scratch / kind)
    script = """local given, folder, path = ...
        mx.models.load(folder):save(path)
        return { logits = mx.models.load(path)(given.ids)[1] }"""
    ours, expected = checker.arrays(script, {"ids": ids}, checker.scratch / kind, path), model(ids).logits[0]
    checker.compare("read back", expected, ours["logits"])
    limit = 1e-2 if kind == "gpt2" else 1e-3  # llama.cpp looks GELU up in a table of float16.
    checker.compare("llama.cpp", expected, logits_of(open_peer(path), ids[0].tolist()), limit)


def check_tuned(checker: Checker, name: str) -> None:
    tuned, small = checker.scratch / "tuned.gguf", checker.scratch / "small.gguf"
    script = """local _, name, lesson, tuned, small = ...
        local model = mx.models.load(name)
        local ids = mx.nd.array({ model.tokenizer:encode(lesson) }, { dtype = 'int32' })
        local function batch() return ids[{ {}, { 1, -2 } }], ids[{ {}, { 2, -1 } }] end
        mx.fit(model, batch, { steps_per_epoch = 8, optimizer = 'adam', learning_rate = 2e-4, verbose = false })
        model:save(tuned)
        mx.models.load(tuned, { quantize = 'q8_0' }):save(small)
        return { ids = ids[1], logits = model(ids)[1] }"""
    ours, peer = checker.arrays(script, {}, name, LESSON, tuned, small), open_peer(tuned)
    checker.compare("tokens", torch.tensor(peer.tokenize(LESSON.encode())), ours["ids"], 0)
    checker.compare("logits", logits_of(peer, ours["ids"].tolist()), ours["logits"], 2e-3)
    prompt = LESSON[: LESSON.index(" is")]
    text = prompt + open_peer(small)(prompt, max_tokens=14, temperature=0)["choices"][0]["text"]
    checker.report("in q8_0", repr(text), text.startswith(LESSON))


def run(checker: Checker) -> None:
    published = checker.models(MODELS)
    for kind in CHANGES if published is MODELS else []:
        print(f"a random {kind}, as GGUF", flush=True)
        check_random(checker, kind)
    for name in published:
        print(f"{name}, fine-tuned, as GGUF", flush=True)
        check_tuned(checker, name)
