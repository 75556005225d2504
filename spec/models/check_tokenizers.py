"""Ids, types and decoded texts against the tokenizers library, for published tokenizers and for tiny ones."""

from __future__ import annotations

from pathlib import Path

import tokenizer_cases as cases
from checker import Checker
from tokenizers import Tokenizer

PUBLISHED = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M",
    "openai/whisper-tiny",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
TEXTS = 3000

OURS = """local path, inputs, folder = ...
    local tokenizers, tokenizer, results = require 'spec.support.tokenizers', mx.text.Tokenizer(path), {}
    for i, input in ipairs(inputs) do
      results[i] = tokenizers.results(tokenizer, table.unpack(input))
      table.insert(results[i], tokenizers.stream(tokenizer, results[i][1]))
    end
    tokenizer:save(folder)
    return results"""


def every_character() -> list[str]:
    """All of the planes in use, each character between others."""
    codes = [*range(0xD800), *range(0xF800, 0x34000), *range(0xE0000, 0xE0200)]
    return ["".join(f"a{chr(code)}\u0323 " for code in codes[i : i + 64]) for i in range(0, len(codes), 64)]


def check(checker: Checker, name: str, path: Path, texts: list[str]) -> None:
    inputs, saved = [(text, texts[i - 1][:20]) for i, text in enumerate(texts)], checker.scratch / "saved"
    ours, theirs = checker.lua(OURS, path, inputs, saved), Tokenizer.from_file(str(path))
    reloaded, wrong = Tokenizer.from_file(str(saved / "tokenizer.json")), []
    for (text, other), actual in zip(inputs, ours, strict=True):
        expected = cases.results(theirs, text, other)
        if actual != [*expected, expected[-2]] or reloaded.encode(text).ids != expected[0]:
            wrong.append(text)
    example = f", such as {min(wrong, key=len)[:200]!a}" if wrong else ""
    checker.report("tokens", f"{len(wrong)} of {len(texts)} texts differ for {name}{example}", not wrong)


def run(checker: Checker) -> None:
    texts, chosen = cases.texts(TEXTS), checker.models(PUBLISHED)
    for model in chosen:
        check(checker, model, Path(checker.fetch(model, "tokenizer.json")) / "tokenizer.json", texts)
    bases, path = cases.bases(), checker.scratch / "tiny.json"
    for name, (base, edit) in cases.variants().items() if chosen == PUBLISHED else ():
        path.write_text(cases.combine(bases[base], edit))
        has_tables = name in ("Tekken", "Qwen2", "NFKC", "NFKD", "BERT's normalizer", "words", "punctuation")
        check(checker, f"a tiny one with {name}", path, texts + every_character() if has_tables else texts)
