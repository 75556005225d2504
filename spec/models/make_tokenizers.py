"""Writes spec/fixtures/text/tokenizers.json.gz: tiny tokenizers, and what the tokenizers library gives with each."""

import gzip
import json
from pathlib import Path

import tokenizer_cases as cases
from tokenizers import Tokenizer

TARGET = Path(__file__).resolve().parents[1] / "fixtures" / "text" / "tokenizers.json.gz"


def main() -> None:
    bases, texts, variants = cases.bases(), cases.SAMPLES, {}
    for name, (base, edit) in cases.variants().items():
        tokenizer = Tokenizer.from_str(cases.combine(bases[base], edit))
        results = [cases.results(tokenizer, text, texts[i - 1][:12]) for i, text in enumerate(texts)]
        variants[name] = {"base": base, "edit": edit, "results": results}
    inputs = [[text, texts[i - 1][:12]] for i, text in enumerate(texts)]
    recorded = json.dumps({"inputs": inputs, "bases": bases, "variants": variants}, separators=(",", ":"))
    TARGET.write_bytes(gzip.compress(recorded.encode(), mtime=0))


if __name__ == "__main__":
    main()
