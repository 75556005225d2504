"""Writes spec/fixtures/models/gpt2, a tiny random model with a tokenizer, for the scripts to train."""

from __future__ import annotations

from pathlib import Path

import tokenizers
import torch
import transformers

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "models"
TOKENS = 420
TEXTS = [
    "",
    "Hello, world! It's 2024; they've said we'll PAY $3,141.59 (I'M told), and he'd agreed.",
    "naïve café déjà vu, Ærøskøbing, Łódź, straße, ΟΔΟΣ, Москва, and e\u0301 with a combining accent",
    "日本語のテキスト、한국어, עברית, العربية ٣٤٥, हिन्दी १२३, ไทย, ½ ² Ⅷ",
    "emoji 😀😀 👩\u200d👩\u200d👧 🇳🇴 👍🏽 ❤\ufe0f!",
    "  two  spaces,   three,    four \t tab\r\n\n\n  indented\n    code();  ",
    "no\u00a0break\u2003em\u3000wide\u2028line\u0085next\u200bzero \u180e \x1c\x00\x7f\u00ad\ufeff",
    "one<|endoftext|>two <|endoftext|><|endoftext|> <|endoftext <|end",
    " " * 300 + "a" * 301 + "!" * 77 + "1234567890" * 9,
]
torch.manual_seed(1)

config = transformers.GPT2Config(
    vocab_size=TOKENS, n_positions=16, n_embd=8, n_head=2, n_layer=2, bos_token_id=0, eos_token_id=0
)
model = transformers.GPT2LMHeadModel(config)
for parameter in model.parameters():
    parameter.data += torch.randn_like(parameter) / 2
model.save_pretrained(FIXTURES / "gpt2")
(FIXTURES / "gpt2" / "generation_config.json").unlink()

tokenizer = tokenizers.ByteLevelBPETokenizer()
tokenizer.train_from_iterator(TEXTS, TOKENS, min_frequency=1, show_progress=False, special_tokens=["<|endoftext|>"])
tokenizer.save(str(FIXTURES / "gpt2" / "tokenizer.json"), pretty=False)
