"""Checks models against transformers and other peers. Each subject is a file, spec/models/check_SUBJECT.py."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import tempfile
import traceback
from pathlib import Path

import torch
import transformers
from checker import Checker

SUBJECTS = sorted(path.stem.removeprefix("check_") for path in Path(__file__).parent.glob("check_*.py"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev models", description=__doc__)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=f"of {', '.join(SUBJECTS)}; by default all")
    parser.add_argument("--model", action="append", default=[], help="a folder or name, in place of a subject's own")
    parser.add_argument("--mxlua", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.subjects) - set(SUBJECTS):
        parser.error(f"expected subjects among {', '.join(SUBJECTS)}, got {', '.join(sorted(unknown))}")
    if options.model and len(options.subjects) != 1:
        parser.error("--model needs one subject")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("Differences from", ", ".join(f"{peer.__name__} {peer.__version__}" for peer in (torch, transformers)))
    models, failures = [os.path.abspath(model) if os.path.exists(model) else model for model in options.model], 0
    for subject in options.subjects or SUBJECTS:
        with tempfile.TemporaryDirectory() as scratch:
            checker = Checker(os.path.abspath(options.mxlua), Path(scratch), models)
            torch.manual_seed(1)
            try:
                importlib.import_module(f"check_{subject}").run(checker)
            except Exception:  # The other subjects still run.
                traceback.print_exc()
                checker.report(subject, "did not finish", False)
            failures += checker.failures
    sys.exit(f"{failures} checks failed" if failures else 0)


if __name__ == "__main__":
    main()
