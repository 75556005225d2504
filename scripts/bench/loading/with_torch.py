"""PyTorch's side of loading: torchvision on Pillow, with a worker process for each thread, kept between epochs."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable

import torch
from protocol import serve
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder


def loading(workload: str, folder: str) -> Callable[[], torch.Tensor]:
    is_random = workload == "load_random"
    if is_random:
        geometry = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    else:
        geometry = [transforms.Resize(256), transforms.CenterCrop(224)]
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    images = ImageFolder(folder, transforms.Compose([*geometry, transforms.ToTensor(), normalize]))
    workers = int(os.environ["OMP_NUM_THREADS"])
    loader = DataLoader(images, batch_size=32, shuffle=is_random, num_workers=workers, persistent_workers=True)
    return lambda: deque(loader, maxlen=1)[0][0]


if __name__ == "__main__":
    serve(loading(sys.argv[1], sys.argv[3]), lambda x: x.mean().item())
