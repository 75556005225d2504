"""Whole training steps: forward, backward and the update."""

from __future__ import annotations

import os
from collections.abc import Callable

from harness import Race, Workload

DENSE = ("eager", "fused", "fused+compile")
IMAGES = ("eager", "fused+channels-last", "fused+compile", "fused+channels-last+compile")


def sides(ours: tuple[str, ...], torch: tuple[str, ...], mxnet: bool) -> Callable[[Race], None]:
    def enter(race: Race) -> None:
        race.ours += [race.lua(f"mxlua {how}", "training/ours.lua", how) for how in ours]
        variants = [how for how in torch if not (race.quick and "compile" in how)]
        race.peers += [race.python(f"PyTorch {how}", "training/with_torch.py", how) for how in variants]
        if mxnet and "MXLUA_MXNET_PYTHON" in os.environ:
            race.others.append(race.mxnet("training/with_mxnet.py"))

    return enter


def training(title: str, torch: tuple[str, ...], batch: int, first: int, rest: int, mxnet: bool = True) -> Workload:
    """Multiplications a sample: in the `first` layer, whose input needs no gradient, and in the `rest`."""
    flops = 2 * batch * (2 * first + 3 * rest)
    return Workload(title, sides(("eager", "compiled"), torch, mxnet), flops, devices=("cpu", "gpu"))


def large(title: str, torch: str) -> Workload:
    """In mixed precision."""
    peers = (f"bfloat16+{torch}", f"bfloat16+{torch}+compile")
    return Workload(title, sides(("bfloat16",), peers, mxnet=False), devices=("gpu",))


def mixed_beside_float32(race: Race) -> None:
    race.peers.append(race.lua("mxlua float32", "training/ours.lua", "compiled"))
    race.ours.append(race.lua("mxlua bfloat16", "training/ours.lua", "bfloat16"))


WORKLOADS = {
    "mlp": training("MLP 784-256-128-10, batch 128, Adam", DENSE, 128, 784 * 256, 256 * 128 + 1280),
    "cnn": training("Small CNN, batch 128, Adam", IMAGES, 128, 784 * 9 * 32, 196 * 9 * 32 * 64 + 3136 * 128 + 1280),
    "resnet": training("ResNet-18, 32 x 32, batch 64, SGD", IMAGES, 64, 1024 * 27 * 64, 132 * 2**22 + 5120),
    "lstm": training("2-layer LSTM of 256, 35 x 32, Adam", DENSE, 35 * 32, 0, 17 * 256**2),
    "transformer": training("4-layer transformer, 16 x 128, Adam", DENSE, 2048, 0, 53 * 256**2, mxnet=False),
    "resnet-bfloat16": Workload("ResNet-18, 32 x 32, batch 64, in mixed precision", mixed_beside_float32),
    "resnet50": large("ResNet-50, 224 x 224, batch 128, SGD", "fused+channels-last"),
    "gpt2": large("GPT-2 small, 8 x 1024, Adam", "fused"),
}
