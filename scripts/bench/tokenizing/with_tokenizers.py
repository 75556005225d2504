"""The tokenizers library's side, without the offsets that it can also find."""

from __future__ import annotations

import sys
from pathlib import Path

from protocol import serve
from tokenizers import Tokenizer

if __name__ == "__main__":
    path, text = f"{sys.argv[3]}/tokenizer.json", Path(sys.argv[3], "text").read_text()
    opened = sys.argv[1].startswith("encode") and Tokenizer.from_file(path)
    serve(lambda: (opened or Tokenizer.from_file(path)).encode_batch_fast([text])[0].ids, len)
