"""Published tokenizers on one thread: from the file to a first sentence's ids, and through a long text."""

from __future__ import annotations

from harness import Race, Workload


def beside_peers(title: str, has_gguf: bool) -> Workload:
    def enter(race: Race) -> None:
        race.ours.append(race.lua("mxlua, tokenizer.json", "tokenizing/ours.lua"))
        race.peers.append(race.python("tokenizers", "tokenizing/with_tokenizers.py"))
        if has_gguf:
            race.ours.append(race.lua("mxlua, GGUF", "tokenizing/ours.lua", "gguf"))
            race.peers.append(race.python("llama.cpp", "tokenizing/with_llama_cpp.py"))

    return Workload(title, enter)


WORKLOADS = {
    "open_bpe": beside_peers("Opening SmolLM2's tokenizer, of 49,152 tokens", has_gguf=True),
    "open_unigram": beside_peers("Opening XLM-RoBERTa's tokenizer, of 250,002 tokens", has_gguf=False),
    "encode_bpe": beside_peers("Encoding the manual with SmolLM2's tokenizer", has_gguf=True),
    "encode_wordpiece": beside_peers("Encoding the manual with DistilBERT's tokenizer", has_gguf=False),
    "encode_unigram": beside_peers("Encoding the manual with XLM-RoBERTa's tokenizer", has_gguf=False),
}
