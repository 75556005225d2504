"""What transformers, sentence-transformers and timm give for a folder, with the inputs. encoders.lua does the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from torch.nn import functional

Arrays = dict[str, torch.Tensor]
STEPS = 5
TEXTS = [
    "The cat sat on the mat.",
    "",
    "A MAN is playing a guitar in the Café, and nobody is listening to him.",
    "hello",
    " the rain in Spain " * 140,
]


def losses_of(net: torch.nn.Module, scores: Callable[[], torch.Tensor], labels: torch.Tensor, rate: float) -> Arrays:
    """SGD on one batch. BatchNorm is in training mode, and everything else is not, which leaves out dropout."""
    if rate == 0:
        return {}
    for module in net.modules():
        module.training = isinstance(module, torch.nn.BatchNorm2d)
    optimizer, losses = torch.optim.SGD(net.parameters(), rate), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses.append(functional.cross_entropy(scores().flatten(0, -2), labels.flatten()))
        losses[-1].backward()
        optimizer.step()
    return {"labels": labels, "rate": torch.tensor([rate]), "losses": torch.stack(losses).detach()}


def load(folder: Path) -> transformers.PreTrainedModel:
    """The class that mx.models makes of a folder: a classifier or Whisper as it is, and otherwise the bare encoder."""
    name = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    keeps_head = name.endswith(("Classification", "Generation"))
    return (getattr(transformers, name) if keeps_head else transformers.AutoModel).from_pretrained(folder).eval()


def of_text(folder: Path, rate: float) -> Arrays:
    model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    pairs = [[TEXTS[0], text] for text in TEXTS if text]
    batch = tokenizer(pairs[:-1], padding=True, truncation=True, return_tensors="pt")
    results = {"ids": batch.input_ids, "lengths": batch.attention_mask.sum(1)}
    if "token_type_ids" in batch and hasattr(model.config, "type_vocab_size"):
        results["types"] = batch.token_type_ids
    outputs = model(**batch)
    results["outputs"] = outputs[0].detach()
    if "logits" not in outputs:
        encoder = SentenceTransformer(str(folder), device="cpu")
        return results | {"embeddings": encoder.encode(TEXTS, convert_to_tensor=True)}
    results["tokens"] = batch.input_ids.clone()
    if model.config.num_labels == 1:
        results["ranks"] = CrossEncoder(str(folder), device="cpu").predict(pairs, convert_to_tensor=True)
    else:
        if outputs.logits.ndim == 2:
            texts = tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt")
            results["scores"] = model(**texts).logits.softmax(1).detach()
        labels = torch.randint(model.config.num_labels, outputs.logits.shape[:-1])
        if labels.ndim == 2:
            labels[batch.attention_mask == 0] = -100
        results |= losses_of(model, lambda: model(**batch).logits, labels, rate)
    return results


def of_images(folder: Path, paths: Sequence[Path], rate: float) -> Arrays:
    model, processor = load(folder), transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt").pixel_values
    is_resnet = model.config.model_type == "resnet"
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    wide = pixels[:1, :, : pixels.shape[2] * 2 // 3].contiguous()
    with torch.no_grad():
        outputs, base = model(pixels, **options), model.base_model(pixels, **options)
        results = {"pixels": pixels.contiguous(), "outputs": outputs[0], "wide_outputs": model(wide, **options)[0]}
        results["embeddings"] = (base.pooler_output.flatten(1) if is_resnet else base[0][:, 0]).clone()
    if "logits" in outputs:
        results["scores"] = outputs.logits.softmax(1)
        results |= losses_of(model, lambda: model(pixels, **options).logits, torch.arange(len(paths)), rate)
    return results


def of_timm(model: torch.nn.Module, paths: Sequence[Path], rate: float) -> Arrays:
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
    with torch.no_grad():
        results = {"pixels": pixels, "outputs": model.eval()(pixels)}
        results["embeddings"] = model.forward_head(model.forward_features(pixels), pre_logits=True)
    return results | losses_of(model, lambda: model(pixels), torch.arange(len(paths)), rate)


def of_speech(folder: Path, samples: np.ndarray, rate: float) -> Arrays:
    """The features, logits and losses of the first window."""
    model, extractor = load(folder), transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    model.model.encoder.embed_positions.requires_grad_(False)  # As it is built; loading forgets that.
    ids, labels = torch.randint(model.config.vocab_size, (2, 1, 6))

    def logits() -> torch.Tensor:
        return model(features, decoder_input_ids=ids).logits

    results = {"features": features.contiguous(), "ids": ids.clone(), "outputs": logits().detach()}
    return results | losses_of(model, logits, labels.clone(), rate)


def transcript(folder: Path, samples: np.ndarray, options: dict[str, str | bool]) -> dict[str, object]:
    """`options` are those of model:transcribe."""
    model, extractor = load(folder), transformers.WhisperFeatureExtractor.from_pretrained(folder)
    is_long = len(samples) > extractor.n_samples
    whole = {"truncation": False, "padding": "longest"} if is_long else {}
    features = extractor(samples, sampling_rate=16000, return_tensors="pt", **whole).input_features
    timestamps = is_long or options.get("timestamps", False)
    result = model.generate(
        features,
        language=options.get("language"),
        task=options.get("task"),
        return_timestamps=timestamps,
        return_segments=True,
    )
    ids = result["sequences"][0].tolist()
    spoken = [token for token in ids if token < model.generation_config.eos_token_id]
    text = transformers.AutoTokenizer.from_pretrained(folder).decode(spoken, skip_special_tokens=True)
    times = [[round(float(part[end]), 2) for end in ("start", "end")] for part in result["segments"][0]]
    return {"options": options, "ids": ids, "text": text} | ({"times": times} if timestamps else {})
