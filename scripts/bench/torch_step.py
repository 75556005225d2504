"""The training step that PyTorch's workers share."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor
from torch.optim import Optimizer


def descending(loss_of_batch: Callable[[], Tensor], optimizer: Optimizer) -> Callable[[], Tensor]:
    """Makes a function that takes one step, and gives the loss from before it."""

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        return loss

    return step
