"""LoRA training with PEFT, as the reference for `./dev models` and for the fixtures."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

IGNORED = -100


def logits_of(model: torch.nn.Module, ids: Tensor) -> Tensor:
    with torch.no_grad():
        return model.eval()(input_ids=ids.long()).logits


def next_tokens(ids: Tensor, prompt_length: int) -> tuple[Tensor, Tensor]:
    """Inputs and labels, of which the prompt's are ignored."""
    labels = ids[..., 1:].clone()
    labels[..., : prompt_length - 1] = IGNORED
    return ids[..., :-1].contiguous(), labels


def train(model: torch.nn.Module, inputs: Tensor, labels: Tensor, rate: float) -> Tensor:
    """Takes a step of Adam on each batch, with no dropout, and gives the losses."""
    optimizer = torch.optim.Adam([parameter for parameter in model.parameters() if parameter.requires_grad], rate)
    losses = []
    for ids, expected in zip(inputs, labels, strict=True):
        logits = model.eval()(input_ids=ids.long()).logits
        loss = functional.cross_entropy(logits.flatten(0, -2), expected.flatten().long(), ignore_index=IGNORED)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)
