"""llama.cpp's side, through its C functions."""

from __future__ import annotations

import sys
from pathlib import Path

import llama_cpp
from llama_cpp._logger import set_verbose
from protocol import serve


def load(folder: str) -> llama_cpp.llama_model_p:
    settings = llama_cpp.llama_model_default_params()
    settings.vocab_only = True
    return llama_cpp.llama_model_load_from_file(f"{folder}/tokenizer.gguf".encode(), settings)


if __name__ == "__main__":
    set_verbose(False)
    text = Path(sys.argv[3], "text").read_bytes()
    ids, opened = (llama_cpp.llama_token * len(text))(), sys.argv[1].startswith("encode") and load(sys.argv[3])

    def count_tokens() -> int:
        model = opened or load(sys.argv[3])
        vocabulary = llama_cpp.llama_model_get_vocab(model)
        count = llama_cpp.llama_tokenize(vocabulary, text, len(text), ids, len(ids), True, True)
        if not opened:
            llama_cpp.llama_model_free(model)
        return count

    serve(count_tokens, float)
