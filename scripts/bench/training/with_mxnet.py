"""MXNet 1.9.1's side of a training step: hybridized Gluon."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import mxnet as mx
from mxnet.gluon import HybridBlock, nn, rnn
from mxnet.ndarray import NDArray
from protocol import serve


def sequential(*blocks: HybridBlock) -> HybridBlock:
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def normalized_convolution(channels: int, kernel: int, stride: int) -> HybridBlock:
    return sequential(nn.Conv2D(channels, kernel, stride, kernel // 2, use_bias=False), nn.BatchNorm())


class Residual(HybridBlock):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.first = normalized_convolution(channels, 3, stride)
        self.second = normalized_convolution(channels, 3, 1)
        self.shortcut = normalized_convolution(channels, 1, stride) if stride > 1 else None

    def hybrid_forward(self, _: ModuleType, x: NDArray) -> NDArray:
        return (self.second(self.first(x).relu()) + (self.shortcut(x) if self.shortcut else x)).relu()


def resnet() -> HybridBlock:
    stages = [(64, 1), (128, 2), (256, 2), (512, 2)]
    blocks = [Residual(channels, stride) for channels, first in stages for stride in (first, 1)]
    stem = normalized_convolution(64, 3, 1)
    return sequential(stem, nn.Activation("relu"), *blocks, nn.GlobalAvgPool2D(), nn.Dense(10))


NETWORKS: dict[str, Callable[[], HybridBlock]] = {
    "mlp": lambda: sequential(nn.Dense(256, "relu"), nn.Dense(128, "relu"), nn.Dense(10)),
    "cnn": lambda: sequential(
        nn.Conv2D(32, 3, padding=1, activation="relu"),
        nn.MaxPool2D(2),
        nn.Conv2D(64, 3, padding=1, activation="relu"),
        nn.MaxPool2D(2),
        nn.Dense(128, "relu"),
        nn.Dense(10),
    ),
    "resnet": resnet,
    "lstm": lambda: sequential(
        nn.Embedding(35 * 32, 256), rnn.LSTM(256, 2, input_size=256), nn.Dense(256, flatten=False)
    ),
}


def training_step(workload: str, folder: Path) -> Callable[[], NDArray]:
    net, batch = NETWORKS[workload](), mx.nd.load(str(folder / "batch.params"))
    net.load_parameters(str(folder / "weights.params"))
    net.hybridize(static_alloc=True, static_shape=True)
    x, y = batch["x"].astype("float32"), batch["y"].astype("float32")
    momentum, adam = ("sgd", {"learning_rate": 0.01, "momentum": 0.9}), ("adam", {"learning_rate": 1e-3})
    trainer = mx.gluon.Trainer(net.collect_params(), *(momentum if workload == "resnet" else adam))
    loss_of = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    loss_of.hybridize()

    def step() -> NDArray:
        with mx.autograd.record():
            loss = loss_of(net(x), y)
        loss.backward()
        trainer.step(x.shape[0])
        mx.nd.waitall()
        return loss

    return step


if __name__ == "__main__":
    serve(training_step(sys.argv[1], Path(sys.argv[3])), lambda x: float(x.mean().asscalar()))
