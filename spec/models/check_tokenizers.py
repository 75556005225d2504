"""Published and tiny tokenizers against the tokenizers library, llama.cpp and transformers' chat templates."""

from __future__ import annotations

import unicodedata
from pathlib import Path

import llama_cpp
import tokenizer_cases as cases
import transformers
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
CHATTING = "HuggingFaceTB/SmolLM2-135M-Instruct"
IN_GGUF = ["GPT-2", "SmolLM", "Llama 3", "Qwen2", "Tekken", "Llama 2"]
WITH_TABLES = ["Tekken", "Qwen2", "NFKC", "NFKD", "BERT's normalizer", "words", "punctuation", "cased BERT"]
TEXTS = 3000

OURS = """local path, inputs, folder = ...
    local tokenizers, tokenizer, results = require 'spec.support.tokenizers', mx.text.Tokenizer(path), {}
    for i, input in ipairs(inputs) do
      results[i] = tokenizers.results(tokenizer, table.unpack(input))
      table.insert(results[i], tokenizers.stream(tokenizer, results[i][1]))
    end
    tokenizer:save(folder)
    return results"""

SILENCE = llama_cpp.llama_log_callback(lambda *_: None)  # It warns of each text that starts with a special token.


def every_character() -> list[str]:
    """All of the planes in use, each character between others."""
    codes = [*range(0xD800), *range(0xF800, 0x34000), *range(0xE0000, 0xE0200)]
    return ["".join(f"a{chr(code)}\u0323 " for code in codes[i : i + 64]) for i in range(0, len(codes), 64)]


def report(checker: Checker, what: str, name: str, wrong: list[str], count: int) -> None:
    example = f", such as {min(wrong, key=len)[:200]!a}" if wrong else ""
    checker.report(what, f"{len(wrong)} of {count} texts differ for {name}{example}", not wrong)


def check(checker: Checker, name: str, path: Path, texts: list[str]) -> None:
    inputs, saved = [(text, texts[i - 1][:20]) for i, text in enumerate(texts)], checker.scratch / "saved"
    ours, theirs = checker.lua(OURS, path, inputs, saved), Tokenizer.from_file(str(path))
    reloaded, wrong = Tokenizer.from_file(str(saved / "tokenizer.json")), []
    for (text, other), actual in zip(inputs, ours, strict=True):
        expected = cases.results(theirs, text, other)
        if actual != [*expected, expected[-2]] or reloaded.encode(text).ids != expected[0]:
            wrong.append(text)
    report(checker, "tokens", name, wrong, len(texts))


def check_gguf(checker: Checker, name: str, path: Path, texts: list[str]) -> None:
    """Writes a file that has only a vocabulary, and reads it in both programs."""
    llama_cpp.llama_log_set(SILENCE, None)
    written = checker.scratch / "vocabulary.gguf"
    script = """local path, written, texts = ...
        local metadata, results = mx.text.Tokenizer(path):to_gguf(), {}
        metadata['general.architecture'] = 'llama'
        mx.nd.save(written, {}, { metadata = metadata })
        local tokenizer = mx.text.Tokenizer.from_gguf(select(2, mx.nd.load(written)))
        for i, text in ipairs(texts) do results[i] = mx.json.list(tokenizer:encode(text)) end
        return results"""
    ours, theirs = (
        checker.lua(script, path, written, texts),
        llama_cpp.Llama(str(written), vocab_only=True, verbose=False),
    )
    wrong = [text for text, ids in zip(texts, ours, strict=True) if ids != theirs.tokenize(text.encode(), special=True)]
    report(checker, "GGUF", name, wrong, len(texts))


def check_chat(checker: Checker) -> None:
    turns = [
        {"role": role, "content": text}
        for role, text in zip(["system", "user", "assistant", "user"], cases.SAMPLES[2:6], strict=True)
    ]
    chats, theirs = [turns, turns[1:], turns[1:2]], transformers.AutoTokenizer.from_pretrained(CHATTING)
    script = """local name, chats = ...
        local tokenizer = mx.text.Tokenizer(mx.hub.open(name))
        for i, chat in ipairs(chats) do chats[i] = tokenizer:chat(chat) end
        return chats"""
    expected = theirs.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    wrong = [text for text, ours in zip(expected, checker.lua(script, CHATTING, chats), strict=True) if text != ours]
    report(checker, "chat", CHATTING, wrong, len(chats))


def run(checker: Checker) -> None:
    texts, chosen = cases.texts(TEXTS), checker.models(PUBLISHED)
    for model in chosen:
        check(checker, model, Path(checker.lua("return mx.hub.open(...):path 'tokenizer.json'", model)), texts)
    if chosen != PUBLISHED:
        return
    # llama.cpp knows another version of Unicode.
    settled = [text for text in texts if "Cn" not in map(unicodedata.ucd_3_2_0.category, text)]
    bases, path = cases.bases(), checker.scratch / "tiny.json"
    for name, (base, edit) in cases.variants().items():
        path.write_text(cases.combine(bases[base], edit))
        check(checker, f"a tiny one with {name}", path, texts + every_character() if name in WITH_TABLES else texts)
        if name in IN_GGUF:
            check_gguf(checker, f"a tiny one with {name}", path, settled)
    check_chat(checker)
