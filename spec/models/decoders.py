"""Tiny language models of every family, and what transformers computes for one. decoders.lua is our side."""

from __future__ import annotations

from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

STRIDE = 31  # Of the elements of a gradient that are compared.
SIZE = {
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 600,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
TINY: dict[str, dict[str, Any]] = {
    "llama": SIZE | {
        "head_dim": 16,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0} | LLAMA3,
    },
    "mistral": SIZE | {"sliding_window": 5, "hidden_act": "gelu", "num_key_value_heads": 1, "pad_token_id": 7},
    "qwen2": SIZE | {
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 4,
        "max_window_layers": 1,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0},
    },
    "qwen3": SIZE | {"head_dim": 16, "tie_word_embeddings": True, "rms_norm_eps": 0.1},
    "smollm3": SIZE | {"num_hidden_layers": 4},
    "gpt2": {
        "vocab_size": 48,
        "n_positions": 32,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
        "n_inner": 64,
        "scale_attn_by_inverse_layer_idx": True,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    },
}  # fmt: skip


def random_model(kind: str, loader: Any = transformers.AutoModelForCausalLM, **changes: Any) -> PreTrainedModel:
    """Its weights are large enough for every one to matter, and exact in bfloat16."""
    model = loader.from_config(transformers.AutoConfig.for_model(kind, **TINY[kind] | changes))
    for parameter in model.parameters():
        parameter.data = (parameter.data + torch.randn_like(parameter) / 4).bfloat16().float()
    return model.eval()


def reference(model: PreTrainedModel, samples: Tensor, rate: float) -> dict[str, Tensor]:
    """`samples` is (steps, 2, time + 1). The model is trained on them, in evaluation mode, which leaves out dropout."""
    inputs, labels = samples[..., :-1].contiguous(), samples[..., 1:].contiguous()
    lengths = torch.tensor([inputs.shape[2], inputs.shape[2] - 3])
    results = {"inputs": inputs, "labels": labels, "lengths": lengths, "rate": torch.tensor([rate])}
    with torch.no_grad():
        mask = torch.arange(inputs.shape[2]) < lengths[:, None]
        results["logits"] = model.eval()(inputs[0], attention_mask=mask).logits
        for what, penalty in {"generated": 1.0, "penalised": 1.5}.items():
            settings = {"max_new_tokens": 12, "do_sample": False, "eos_token_id": -1, "pad_token_id": 0}
            prompt = inputs[0, :1, :4]
            text = model.generate(prompt, attention_mask=torch.ones(1, 4), repetition_penalty=penalty, **settings)
            results[what] = text[0, 4:].clone()

    optimizer, losses = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.01), []
    for x, y in zip(inputs, labels, strict=True):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x).logits.flatten(0, 1), y.flatten())
        loss.backward()
        if not losses:
            by_name = sorted(model.named_parameters())
            results["gradients"] = torch.cat([parameter.grad.flatten()[::STRIDE] for _, parameter in by_name])
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return results | {"losses": torch.tensor(losses)}
