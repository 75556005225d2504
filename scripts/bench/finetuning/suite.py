"""A step of LoRA training on a language model, against transformers with PEFT."""

from __future__ import annotations

import subprocess

from harness import HERE, Race, Workload, has_bfloat16_instructions


def lora(title: str, dtype: str) -> Workload:
    def enter(race: Race) -> None:
        subprocess.run([race.mxlua, str(HERE / "finetuning/prepare.lua"), race.name, race.folder], check=True)
        race.ours.append(race.lua("mxlua", "finetuning/ours.lua", dtype))
        if dtype == "bfloat16" and not has_bfloat16_instructions():
            print("  PyTorch is not timed: this processor has no bfloat16 instructions")
            return
        race.peers.append(race.python("PyTorch with PEFT", "finetuning/with_peft.py", dtype))
        if not race.quick:
            race.peers.append(race.python("PyTorch with PEFT, compiled", "finetuning/with_peft.py", f"{dtype}+compile"))

    return Workload(f"{title}, {dtype}, LoRA of rank 8 on q_proj and v_proj, 4 x 128 tokens, Adam", enter)


WORKLOADS = {
    "lora": lora("SmolLM2-135M", "float32"),
    "lora-bfloat16": lora("SmolLM2-135M", "bfloat16"),
    "lora-1b": lora("A random Llama of 1.2B parameters", "float32"),
    "lora-1b-bfloat16": lora("A random Llama of 1.2B parameters", "bfloat16"),
}
