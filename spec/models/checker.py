"""What each check_SUBJECT.py is given: ways to run Lua, to find models and to report differences."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]


class Checker:
    def __init__(self, mxlua: str, scratch: Path, chosen: list[str]) -> None:
        self.mxlua, self.scratch, self.failures, self._chosen = mxlua, scratch, 0, chosen

    def models(self, defaults: list[str]) -> list[str]:
        """The models that the command line names, or else these."""
        return self._chosen or defaults

    def run(self, *words: object, text: str | None = None) -> str:
        """Runs mxlua in the repository's root, and gives what it prints."""
        environment = os.environ | {"LUA_PATH_5_4": "scripts/?.lua;;"}
        command = [self.mxlua, *map(str, words)]
        return subprocess.check_output(command, input=text, encoding="utf-8", cwd=ROOT, env=environment)

    def lua(self, script: str, *values: object) -> Any:
        """The script gets the values as JSON, and what it returns comes back as JSON."""
        call = f"(function(...) {script} end)(table.unpack(mx.json.decode(io.read 'a')))"
        program = f"io.write(mx.json.encode({call} or false))"
        return json.loads(self.run("-e", program, text=json.dumps(values, default=str)))

    def arrays(self, script: str, inputs: Mapping[str, Tensor], *values: object) -> dict[str, Tensor]:
        """The script gets the inputs by name and then the values, and returns arrays by name."""
        given, results = self.scratch / "given.safetensors", self.scratch / "results.safetensors"
        save_file({name: array.contiguous().clone() for name, array in inputs.items()}, given)
        run = f"(function(...) {script} end)(mx.nd.load((...)), select(3, ...))"
        self.lua(f"mx.nd.save(select(2, ...), ({run}))", given, results, *values)
        return {name: array.clone() for name, array in load_file(results).items()}

    def fetch(self, model: str, *files: str) -> str:
        """The folder of a model, once these files are in it; by default, all that `mx.models.load` reads."""
        script = """local name, files = ...
            if not files[1] then mx.models.load(name, { dtype = 'auto' }) end
            local repo = mx.hub.open(name)
            for _, file in ipairs(files) do repo:path(file) end
            return repo:path 'config.json'"""
        return str(Path(self.lua(script, model, files)).parent)

    def report(self, what: str, figure: str, passed: bool) -> None:
        print(f"  {what:<12}{figure}{'' if passed else '  FAILED'}", flush=True)
        self.failures += not passed

    def compare(self, what: str, expected: Tensor, actual: Tensor, limit: float = 1e-3) -> None:
        if expected.shape != actual.shape:
            return self.report(what, f"shape {tuple(actual.shape)}, for {tuple(expected.shape)}", False)
        error = torch.max(torch.abs(expected.double() - actual.double())).item()
        ends = f"; from {actual[0]:.4f} to {actual[-1]:.4f}" if what == "losses" else ""
        return self.report(what, f"{error:.1e} at most, in {expected.numel()} values{ends}", error <= limit)
