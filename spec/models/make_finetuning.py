"""Writes spec/fixtures/finetuning with transformers and PEFT: tiny models, an adapter for each, and how they train."""

from __future__ import annotations

import shutil
from pathlib import Path

import peft
import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from with_peft import logits_of, next_tokens, train

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "finetuning"
TOKENS, STEPS, RATE = 258, 6, 1e-2
SPECIAL = {"vocab_size": TOKENS, "bos_token_id": 0, "eos_token_id": 0}


def perturb(model: torch.nn.Module) -> None:
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * (0.1 if parameter.requires_grad else 0)


def write_tokenizer(folder: Path) -> None:
    """A token for each byte, and one for "QA" so that a prompt can merge with its completion."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(["<|endoftext|>", *alphabet, "QA"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("Q", "A")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def write(name: str, base: transformers.PreTrainedModel, config: peft.LoraConfig, labels: int = 0) -> None:
    folder = FIXTURES / name
    perturb(base)
    base.save_pretrained(folder)
    write_tokenizer(folder)
    inputs, expected = next_tokens(torch.randint(1, TOKENS, (STEPS, 2, 8), dtype=torch.int32), 3)
    if labels:
        base = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=labels)
        expected = torch.randint(labels, (STEPS, 2), dtype=torch.int32)
    model = peft.get_peft_model(base, config)
    perturb(model)
    model.peft_config["default"].base_model_name_or_path = name
    model.save_pretrained(folder / "adapter")
    arrays = {"inputs": inputs, "labels": expected, "before": logits_of(model, inputs[0])}
    arrays |= {"losses": train(model, inputs, expected, RATE), "after": logits_of(model, inputs[0])}
    save_file(arrays, folder / "expected.safetensors")
    for unneeded in ["adapter/README.md", "generation_config.json"]:
        (folder / unneeded).unlink(missing_ok=True)


torch.manual_seed(1)
shutil.rmtree(FIXTURES, ignore_errors=True)

sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
llama = transformers.LlamaConfig(
    **SPECIAL, **sizes, num_key_value_heads=1, max_position_embeddings=64, tie_word_embeddings=True
)
patterns = {"rank_pattern": {"down_proj": 2}, "alpha_pattern": {"layers.1.self_attn.v_proj": 3}}
targets = ["q_proj", "v_proj", "down_proj"]
write(
    "llama",
    transformers.LlamaForCausalLM(llama),
    peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, use_rslora=True, target_modules=targets, **patterns),
)

no_dropout = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
gpt2 = transformers.GPT2Config(**SPECIAL, **no_dropout, n_positions=16, n_embd=32, n_head=2, n_layer=1, n_inner=32)
write(
    "gpt2",
    transformers.GPT2LMHeadModel(gpt2),
    peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["c_attn", "c_proj"], fan_in_fan_out=True, bias="all"),
)

no_dropout = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
bert = transformers.DistilBertConfig(
    vocab_size=TOKENS, **no_dropout, max_position_embeddings=32, dim=16, hidden_dim=16, n_heads=2, n_layers=1
)
write(
    "distilbert",
    transformers.DistilBertModel(bert),
    peft.LoraConfig(task_type="SEQ_CLS", r=2, lora_alpha=4, target_modules=["q_lin", "v_lin"]),
    labels=3,
)
