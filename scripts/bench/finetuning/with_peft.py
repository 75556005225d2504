"""PyTorch's side of a LoRA step: transformers' model with its fused attention, PEFT's adapters and fused Adam."""

from __future__ import annotations

import sys

import peft
import torch
import transformers
from protocol import serve
from safetensors import safe_open
from torch import Tensor

_, variant, folder = sys.argv[1:]
transformers.logging.disable_progress_bar()
with safe_open(f"{folder}/batch.safetensors", "pt") as batch:
    inputs, labels, path = (
        batch.get_tensor("inputs").long(),
        batch.get_tensor("labels").long(),
        batch.metadata()["model"],
    )
base = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=getattr(torch, variant.split("+")[0]))
model = peft.PeftModel.from_pretrained(base, f"{folder}/adapter", is_trainable=True).train()
optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 2e-4, fused=True)


def loss_of_batch() -> Tensor:
    logits = model(input_ids=inputs, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())


forward = torch.compile(loss_of_batch) if "compile" in variant else loss_of_batch


def step() -> Tensor:
    loss = forward()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


serve(step, Tensor.item)
