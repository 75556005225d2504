"""PyTorch's side of generation: a bare loop over a cache that is allocated once."""

from __future__ import annotations

import sys
from pathlib import Path

import torch
from protocol import serve
from torch import Tensor
from training.with_torch import GPT2, from_gpt2, load_params

_, variant, folder = sys.argv[1:]
with torch.device("meta"):
    net = GPT2(50257, 1024, 768, 12, 12)
net.load_state_dict(from_gpt2(load_params(Path(folder, "weights.params"))), assign=True)
prompt = load_params(Path(folder, "prompt.params"))["prompt"].long()[None]
step = torch.compile(net, dynamic=True) if variant == "compile" else net


@torch.inference_mode()
def generate() -> Tensor:
    cache = [(torch.empty(1, 12, 1024, 64), torch.empty(1, 12, 1024, 64)) for _ in net.layers]
    tokens = [net(prompt, cache, 0).argmax(2)]
    for past in range(prompt.shape[1], prompt.shape[1] + 63):
        tokens.append(step(tokens[-1], cache, past).argmax(2))
    return torch.cat(tokens)


serve(generate, lambda tokens: tokens.float().mean().item())
