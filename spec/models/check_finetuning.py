"""LoRA on published models against PEFT, adapters in both directions, and llama.cpp on a model that we have tuned."""

from __future__ import annotations

import json

import llama_cpp
import peft
import torch
import transformers
from checker import ROOT, Checker
from with_peft import logits_of, next_tokens, train

STEPS, BATCH, LENGTH, RATE, LABELS = 20, 2, 24, 2e-4, 3
TARGETS = {"llama": ["q_proj", "v_proj"], "gpt2": ["c_attn", "c_proj"], "distilbert": ["q_lin", "v_lin"]}

TRAIN = """local given, name, start, finish, rate, labels, config = ...
    local model = mx.models.load(name, { num_labels = labels > 0 and labels or nil, config = config })
    local batches, losses = {}, {}
    for i = 1, #given.inputs do batches[i] = { given.inputs[i], given.labels[i] } end
    local function note(step, loss) losses[step] = loss end
    mx.fit(model:load_adapter(start), batches, { learning_rate = rate, on_step = note, verbose = false })
    model:save_adapter(finish)
    return { losses = mx.nd.array(losses), logits = model(given.inputs[1]) }"""

GENERATE = """local path, prompt = ...
    return { (mx.models.load(path):generate(prompt, { max_tokens = 16, temperature = 0 })) }"""


def check_lora(checker: Checker, name: str) -> None:
    folder, start, finish = checker.fetch(name), checker.scratch / "start", checker.scratch / "finish"
    config = transformers.AutoConfig.from_pretrained(folder)
    no_dropout = {key: 0 for key in config.to_dict() if key.endswith(("dropout", "pdrop"))}
    labels = LABELS if config.model_type == "distilbert" else 0

    def load() -> torch.nn.Module:
        if labels:
            return transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=labels)
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    text = (ROOT / "LICENSE").read_text().split()
    ids = transformers.AutoTokenizer.from_pretrained(folder)(" ".join(text[:1000]), verbose=False).input_ids
    inputs, expected = next_tokens(torch.tensor(ids[: STEPS * BATCH * LENGTH]).int().view(STEPS, BATCH, LENGTH), 4)
    if labels:
        expected = inputs[..., 0] % labels
    torch.manual_seed(1)
    how = {"task_type": "SEQ_CLS" if labels else "CAUSAL_LM", "fan_in_fan_out": config.model_type == "gpt2"}
    model = peft.get_peft_model(
        load(), peft.LoraConfig(lora_alpha=16, target_modules=TARGETS[config.model_type], **how)
    )
    model.save_pretrained(start)

    given = {"inputs": inputs, "labels": expected}
    ours = checker.arrays(TRAIN, given, folder, start, finish, RATE, labels, no_dropout)
    checker.compare("losses", train(model, inputs, expected, RATE), ours["losses"])
    checker.compare("adapter", logits_of(peft.PeftModel.from_pretrained(load(), finish), inputs[0]), ours["logits"])


def check_gguf(checker: Checker, name: str) -> None:
    """The tool teaches a quantized model one answer, which llama.cpp must then give too."""
    prompt, answer = "Question: What is the harbour's password?\nAnswer:", " Three violet herons."
    data, base, tuned = (checker.scratch / file for file in ["answer.jsonl", "base.gguf", "tuned.gguf"])
    data.write_text(json.dumps({"prompt": prompt, "completion": answer}) + "\n")
    checker.lua("local name, path = ...; mx.models.load(name, { quantize = 'q8_0' }):save(path)", name, base)
    flags = ["--epochs=20", "--learning-rate=2e-3", "--validation=0", "--no-resume"]
    checker.run("-m", "finetune", base, data, "--output", tuned, *flags)
    (ours,) = checker.lua(GENERATE, tuned, prompt)
    theirs = llama_cpp.Llama(str(tuned), verbose=False)(prompt, max_tokens=16, temperature=0)["choices"][0]["text"]
    checker.report("llama.cpp", f"answers {theirs!r}, and we {ours!r}", theirs == ours == answer)


def run(checker: Checker) -> None:
    defaults = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2", "distilbert/distilbert-base-uncased"]
    for name in checker.models(defaults):
        print(f"{name}, with LoRA")
        check_lora(checker, name)
        if transformers.AutoConfig.from_pretrained(checker.fetch(name)).model_type == "llama":
            check_gguf(checker, name)
