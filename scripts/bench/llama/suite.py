"""Language models beside llama.cpp, which is the library inside llama-cpp-python, called from C.

Both sides open the same GGUF file, and llama.cpp makes the quantized ones. The files take 4.5 GB, and are kept in
MXLUA_BENCH_MODELS, or else in bench_models/ beside mxlua.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from harness import Launch, Race, Worker, Workload

SUITE = Path(__file__).resolve().parent
MODELS = {"135m": "SmolLM2-135M", "1b": "A random Llama of 1.07B parameters"}
FILE_TYPES = {"bfloat16": 32, "q8_0": 7, "q4_0": 2}  # llama.cpp's numbers.
QUESTION = "The largest city in France, which has been its capital for a thousand years, is"
TEXT = " ".join([f"{QUESTION} Paris."] * 16)


def folder_of(mxlua: str) -> Path:
    folder = Path(os.environ.get("MXLUA_BENCH_MODELS") or Path(mxlua).parent / "bench_models")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def build_peer(mxlua: str) -> str:
    package = importlib.util.find_spec("llama_cpp")
    if not (package and package.origin):
        sys.exit("this suite needs llama-cpp-python, built from source")
    root, program = Path(package.origin).parent, folder_of(mxlua) / "with_llama_cpp"
    flags = [f"-I{root.parent}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-Wno-deprecated-declarations"]
    subprocess.run(["cc", "-O2", "-o", program, SUITE / "with_llama_cpp.c", *flags, "-lllama"], check=True)
    return str(program)


def model_file(mxlua: str, model: str, form: str) -> str:
    path = folder_of(mxlua) / f"{model}_{form}.gguf"
    if not path.exists() and form == "bfloat16":
        subprocess.run([mxlua, SUITE / "prepare.lua", model, path], check=True)
    elif not path.exists():
        source, partial = model_file(mxlua, model, "bfloat16"), path.with_suffix(".partial")
        subprocess.run([build_peer(mxlua), "quantize", source, partial, str(FILE_TYPES[form])], check=True)
        partial.rename(path)
    return str(path)


def commands(race: Race, model: str, form: str, *words: object) -> tuple[list[str], list[str]]:
    arguments = [model_file(race.mxlua, model, form), *map(str, words)]
    return [race.mxlua, str(SUITE / "ours.lua"), *arguments], [build_peer(race.mxlua), *arguments]


def generating(model: str, form: str, title: str, prompt_tokens: int, new_tokens: int) -> Workload:
    def enter(race: Race) -> None:
        our_command, peer_command = commands(race, model, form, TEXT, prompt_tokens, new_tokens)
        ours, peer = Worker("mxlua", our_command, race.stack), Worker("llama.cpp", peer_command, race.stack)
        if model != "1b" and ours.results != peer.results:  # Random weights leave the choice to rounding.
            sys.exit(f"{race.name}: llama.cpp chose the token {peer.results}, but mxlua chose {ours.results}")
        race.ours.append(ours)
        race.peers.append(peer)

    return Workload(f"{MODELS[model]}, {form}, {title}", enter)


def starting(model: str, form: str) -> Workload:
    def enter(race: Race) -> None:
        our_command, peer_command = commands(race, model, form, TEXT[: 2 * len(QUESTION)])
        race.ours.append(Launch("mxlua", our_command))
        race.peers.append(Launch("llama.cpp", peer_command))

    return Workload(f"{MODELS[model]}, {form}, a whole program that gives one token after 16", enter)


def workloads(model: str, form: str) -> dict[str, Workload]:
    count = 16 if model == "1b" else 64
    return {
        f"prompt_{model}_{form}": generating(model, form, "a prompt of 256 tokens", 256, 1),
        f"generate_{model}_{form}": generating(model, form, f"generating {count} tokens", 1, count),
        f"start_{model}_{form}": starting(model, form),
    }


WORKLOADS = {name: w for model in MODELS for form in FILE_TYPES for name, w in workloads(model, form).items()}
