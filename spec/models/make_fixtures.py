"""Writes spec/fixtures/models with transformers, tokenizers and timm: tiny or patterned weights, and their results."""

from __future__ import annotations

import json
from pathlib import Path

import timm
import tokenizers
import torch
import transformers
from reference import TEXTS
from safetensors.torch import save_file

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "models"
TOKENS = 420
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

# A ResNet is too large to keep, so each of its arrays repeats one short pattern, from a place of its own.
pattern, inputs = torch.randn(1009), torch.randn(1, 3, 33, 33)
expected, recipes = {"pattern": pattern, "inputs": inputs}, {}
for architecture in ["resnet18", "resnet50"]:
    net, recipe = timm.create_model(architecture, num_classes=5).eval(), recipes.setdefault(architecture, {})
    for start, (name, array) in enumerate(net.state_dict().items()):
        if array.ndim > 0:
            scale = round(array[0].numel() ** -0.5, 4) if array.ndim > 1 else 0.1
            shift = int(array.ndim == 1 and name.endswith(("weight", "var")))
            array.copy_((pattern[(start + torch.arange(array.numel())) % 1009] * scale + shift).reshape(array.shape))
            recipe[name] = [list(array.shape), start, scale, shift]
    expected[architecture] = net(inputs).detach()
save_file(expected, FIXTURES / "resnets.safetensors", {"recipes": json.dumps(recipes, separators=(",", ":"))})
