"""Imported ONNX models: their outputs beside ONNX Runtime's, and their fine-tuning beside PyTorch's."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import onnx_models
import torch
import transformers
from checker import Checker
from torch import Tensor

STEPS = 6

# The first call of a shape is eager, and the second is a plan.
RUN = """local inputs, path = ...
    local net, results = mx.onnx.load(path), {}
    for _, mode in ipairs { "eager", "planned" } do
      for i, output in ipairs { net(inputs) } do results[mode .. net.outputs[i].name] = output end
    end
    return results"""

# The scores are the first ten of the first position, if the output has positions.
TRAIN = """local inputs, path, trained, steps, rate = ...
    local net, labels, losses = mx.onnx.load(path), inputs.labels, {}
    inputs.labels = nil
    local trainer = mx.Trainer(net:collect_params(), "sgd", { learning_rate = rate, momentum = 0.9 })
    local step = mx.compile(function()
      local loss = mx.autograd.record(function()
        local y = net(inputs)
        return mx.loss.SoftmaxCrossEntropyLoss()(y.ndim == 3 and y[{ {}, 1, { 1, 10 } }] or y, labels)
      end)
      loss:backward()
      trainer:step(#labels)
      return loss:mean()
    end)
    for i = 1, steps do losses[i] = step() end
    mx.onnx.export_model(net, nil, nil, trained)
    return { losses = mx.nd.stack(losses):reshape { -1 }, output = net(inputs) }"""


def tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def distance(pairs: list[tuple[Tensor, Tensor]]) -> float:
    """Relative to the largest expected value."""
    return np.max([((a - b).abs().max() / a.abs().max()).item() if a.shape == b.shape else np.inf for a, b in pairs])


def report_error(checker: Checker, what: str, pairs: list[tuple[Tensor, Tensor]], limit: float = 1e-4) -> None:
    checker.report(what, f"{distance(pairs):.1e} of the largest value, within {limit:.1e}", distance(pairs) <= limit)


def recorded(path: Path, run: int, side: str) -> dict[str, Tensor]:
    with np.load(path.with_suffix(".npz")) as saved:
        return tensors({key.split(":", 2)[2]: saved[key] for key in saved if key.startswith(f"{run}:{side}:")})


def check_outputs(checker: Checker, path: Path) -> None:
    """A quantized model is held to its own noise, which is its distance from the plain one."""
    plain, pairs, noise = onnx_models.prepare(path.stem.removesuffix("_quantized"), path.parent), [], []
    for run in range(2):
        ours = checker.arrays(RUN, recorded(path, run, "in"), path)
        for name, expected in recorded(path, run, "out").items():
            pairs += [(expected, ours[mode + name]) for mode in ("eager", "planned")]
            noise.append((expected, recorded(plain, run, "out")[name]))
    report_error(checker, "outputs", pairs, max(distance(noise), 1e-4))


def folded(net: torch.nn.Module) -> torch.nn.Module:
    """An export has each BatchNorm folded into its convolution, and so has these parameters."""
    for module in list(net.modules()):
        if isinstance(module, torch.nn.Sequential) and len(module) > 1 and isinstance(module[1], torch.nn.BatchNorm2d):
            module[0], module[1] = torch.nn.utils.fuse_conv_bn_eval(module[0], module[1]), torch.nn.Identity()
    return net.requires_grad_()


def check_training(checker: Checker, path: Path, net: torch.nn.Module, rate: float) -> None:
    inputs = onnx_models.MODELS[path.stem].inputs(1)
    given = tensors(inputs)
    labels = torch.arange(len(next(iter(inputs.values()))))
    optimizer, losses = torch.optim.SGD(net.parameters(), rate, momentum=0.9), []
    for _ in range(STEPS):
        scores = net(given["pixels"]) if "pixels" in given else net(**given).last_hidden_state[:, 0, :10]
        losses.append(torch.nn.functional.cross_entropy(scores, labels))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    trained = checker.scratch / "trained.onnx"
    ours = checker.arrays(TRAIN, given | {"labels": labels}, path, trained, STEPS, rate)
    checker.compare("losses", torch.stack(losses).detach(), ours["losses"])
    (theirs,) = tensors(onnx_models.run_onnx(trained, inputs)).values()
    report_error(checker, "exported", [(theirs, ours["output"])])


def run(checker: Checker) -> None:
    folder = Path(os.environ.get("MXLUA_ONNX_MODELS", checker.scratch))
    for name in checker.models(onnx_models.NAMES):
        print(name, flush=True)
        path = onnx_models.prepare(name, folder)
        check_outputs(checker, path)
        if name == "minilm":
            check_training(
                checker, path, transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), 3e-3
            )
        if name == "mobilenet":
            torch.manual_seed(0)
            check_training(checker, path, folded(onnx_models.mobilenet().eval()), 1e-5)
