"""What PyTorch gives for a model, together with the inputs. ours.lua computes the same from those."""

from __future__ import annotations

import torch
from torch.nn import functional

STEPS = 20
TEXTS = [
    "",
    "Hello, world! It's 2024; they've said we'll PAY $3,141.59 (I'M told), and he'd agreed.",
    "naïve café déjà vu, Ærøskøbing, Łódź, straße, ΟΔΟΣ, Москва, and e\u0301 with a combining accent",
    "日本語のテキスト、한국어, עברית, العربية ٣٤٥, हिन्दी १२३, ไทย, ½ ² Ⅷ",
    "emoji 😀😀 👩\u200d👩\u200d👧 🇳🇴 👍🏽 ❤\ufe0f!",
    "  two  spaces,   three,    four \t tab\r\n\n\n  indented\n    code();  ",
    "no\u00a0break\u2003em\u3000wide\u2028line\u0085next\u200bzero \u180e \x1c\x00\x7f\u00ad\ufeff",
    "one<|endoftext|>two <|endoftext|><|endoftext|> <|endoftext <|end",
    " " * 300 + "a" * 301 + "!" * 77 + "1234567890" * 9,
]


def losses_of(net, optimizer, inputs, labels, clip=None):
    losses = []
    for x, y in zip(inputs, labels, strict=True):
        optimizer.zero_grad()
        loss = functional.cross_entropy(net(x).flatten(0, -2), y.flatten())
        loss.backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(net.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def of_resnet(model, inputs, labels, rate):
    """Fine-tuning starts from a new head of zeros."""
    with torch.no_grad():
        logits = model.eval()(inputs[0])
    model.reset_classifier(int(labels.max()) + 1)
    for parameter in model.fc.parameters():
        torch.nn.init.zeros_(parameter)
    losses = losses_of(model.train(), torch.optim.SGD(model.parameters(), rate, momentum=0.9), inputs, labels)
    return {"inputs": inputs, "labels": labels, "rate": torch.tensor([rate]), "logits": logits, "losses": losses}
