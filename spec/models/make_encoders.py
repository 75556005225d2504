"""Writes spec/fixtures/models/encoders: tiny random models, as their libraries save them, and the peers' results."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import encoders
import numpy as np
import timm
import tokenizers
import torch
import transformers as t
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
IMAGES = [FIXTURES / "images" / name for name in ("color.png", "grey.jpg", "alpha.png")]
RATE = 0.05
TEXT_CONTEXT = 40
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


def save(folder: Path, model: t.PreTrainedModel, *companions: t.utils.PushToHubMixin, spread: float = 0.3) -> Path:
    """A new model's biases are 0 and its scales 1, which would hide a mistake in either."""
    for array in model.state_dict().values():
        if array.is_floating_point():
            array += torch.randn_like(array).clamp(-2, 2) * spread
    for part in (model, *companions):
        part.save_pretrained(folder)
    return folder


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def trained(tokenizer: t.PreTrainedTokenizerBase, size: int) -> t.PreTrainedTokenizerBase:
    tokenizer = tokenizer.train_new_from_iterator(encoders.TEXTS, size, show_progress=False)
    tokenizer.model_max_length = TEXT_CONTEXT
    return tokenizer


def text_models(root: Path) -> None:
    pieces, pairs = (
        trained(t.BertTokenizer(), 90),
        trained(t.RobertaTokenizer({"<s>": 0, "<pad>": 1, "</s>": 2}, []), 300),
    )
    cased = trained(t.BertTokenizer(do_lower_case=False), 90)
    bert = SIZES | {"vocab_size": 90, "intermediate_size": 12, "max_position_embeddings": TEXT_CONTEXT}
    roberta = bert | {"vocab_size": 300, "type_vocab_size": 1, "pad_token_id": pairs.pad_token_id}
    roberta["max_position_embeddings"] += pairs.pad_token_id + 1
    distilled = t.DistilBertConfig(
        vocab_size=90, dim=8, n_layers=2, n_heads=2, hidden_dim=12, max_position_embeddings=TEXT_CONTEXT, num_labels=3
    )
    untyped = trained(t.DistilBertTokenizer(), 90)
    tagger = t.XLMRobertaConfig(**roberta, num_labels=3, hidden_act="gelu_new")
    save(root / "bert_reranker", t.BertForSequenceClassification(t.BertConfig(**bert, num_labels=1)), pieces)
    save(root / "bert_classifier", t.BertForSequenceClassification(t.BertConfig(**bert, num_labels=3)), pieces)
    save(root / "distilbert_classifier", t.DistilBertForSequenceClassification(distilled), untyped)
    save(root / "roberta_classifier", t.RobertaForSequenceClassification(t.RobertaConfig(**roberta)), pairs)
    save(root / "xlm_roberta_tagger", t.XLMRobertaForTokenClassification(tagger), pairs)

    weights = save(root / "bert_masked", t.BertForMaskedLM(t.BertConfig(**bert)), cased) / "model.safetensors"
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array.clone()
        for name, array in load_file(weights).items()
    }
    save_file(old, weights, {"format": "pt"})

    pooling = modules.Pooling(8, modules.Pooling.POOLING_MODES, include_prompt=False)
    body = modules.Transformer(str(root / "bert_masked"), max_seq_length=24)
    dense = [modules.Dense(48, 6), modules.Dense(6, 5, False, torch.nn.Identity(), use_residual=True)]
    SentenceTransformer(
        modules=[body, pooling, *dense, modules.Normalize()],
        prompts={"query": "the cat: "},
        default_prompt_name="query",
        device="cpu",
    ).save(str(root / "sentences"), create_model_card=False)

    # The layout of sentence-transformers 2, in which most such models were published.
    folder = save(root / "sentences_2", t.BertModel(t.BertConfig(**bert)), cased)
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    listed = [
        {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
    ]
    write_json(folder / "modules.json", listed)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 12, "do_lower_case": True})
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}
    write_json(folder / "1_Pooling/config.json", modes | {"word_embedding_dimension": 8})

    for folder in sorted(root.iterdir()):
        save_file(encoders.of_text(folder, RATE), folder / "expected.safetensors")


def image_models(root: Path) -> None:
    vit = t.ViTConfig(**SIZES, intermediate_size=12, image_size=12, patch_size=4, num_labels=3, qkv_bias=False)
    dinov2 = SIZES | {"image_size": 20, "patch_size": 4, "mlp_ratio": 2}
    resnet = {"embedding_size": 4, "hidden_sizes": [8, 12], "depths": [2, 1], "num_labels": 3}
    basic = t.ResNetConfig(**resnet, layer_type="basic", downsample_in_first_stage=True)
    squashed = t.ViTImageProcessor(size={"height": 12, "width": 12})
    cropped = t.BitImageProcessor(size={"shortest_edge": 15}, crop_size={"height": 12, "width": 12})
    padded = t.BitImageProcessor(size={"height": 21, "width": 31}, crop_size={"height": 24, "width": 28}, resample=1)
    by_share = t.ConvNextImageProcessor(size={"shortest_edge": 18}, crop_pct=0.8, rescale_factor=0.01)
    for name, model, processor in [
        ("vit", t.ViTModel(vit), squashed),
        ("vit_classifier", t.ViTForImageClassification(vit), squashed),
        ("dinov2", t.Dinov2Model(t.Dinov2Config(**dinov2, use_swiglu_ffn=True)), padded),
        ("dinov2_classifier", t.Dinov2ForImageClassification(t.Dinov2Config(**dinov2, num_labels=3)), cropped),
        ("resnet", t.ResNetModel(basic), by_share),
        ("resnet_classifier", t.ResNetForImageClassification(t.ResNetConfig(**resnet)), by_share),
    ]:
        folder = save(root / name, model, processor)
        save_file(encoders.of_images(folder, IMAGES, RATE / 10), folder / "expected.safetensors")


def timm_models(root: Path) -> None:
    """timm's ResNets are too large to keep, so each of their arrays repeats one pattern, from a place of its own."""
    pattern = torch.randn(1009)
    for architecture in ["resnet18", "resnet50"]:
        images = {"input_size": [3, 33, 33], "crop_pct": 0.9, "interpolation": "bicubic", "mean": [0.5] * 3}
        net, recipe = timm.create_model(architecture, num_classes=5, pretrained_cfg_overlay=images), {}
        for start, (name, array) in enumerate(net.state_dict().items()):
            if array.ndim > 0:
                scale = round(array[0].numel() ** -0.5, 4) if array.ndim > 1 else 0.1
                shift = int(array.ndim == 1 and name.endswith(("weight", "var")))
                values = pattern[(start + torch.arange(array.numel())) % len(pattern)] * scale + shift
                array.copy_(values.reshape(array.shape))
                recipe[name] = [list(array.shape), start, scale, shift]
        folder = root / f"timm_{architecture}"
        write_json(folder / "recipe.json", recipe)
        timm.models._hub.save_config_for_hf(net, folder / "config.json")
        save_file(encoders.of_timm(net, IMAGES, 0) | {"pattern": pattern}, folder / "expected.safetensors")


def sound(count: int) -> np.ndarray:
    """A tone that rises and swells, and grows louder. encoders.lua has the same formula."""
    i = np.arange(count)
    return (np.sin(i * (0.1 + i * 2e-5)) * (1.1 + np.sin(i / 900)) * (0.01 + i * 5e-6)).astype(np.float32)


def speech_models(root: Path) -> None:
    """Whispers whose window is one second."""
    letters = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())[:94], "Ġ"]
    names = ["endoftext", "startoftranscript", "en", "de", "fr", "translate", "transcribe"]
    names += ["startofprev", "nospeech", "notimestamps"]
    ids = {name: len(letters) + i for i, name in enumerate(names)}
    tokenizer = t.WhisperTokenizer({token: i for i, token in enumerate(letters)}, [])
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names[1:]]})
    ends = dict.fromkeys(["eos_token_id", "bos_token_id", "pad_token_id"], ids["endoftext"])
    common = ends | {
        "decoder_start_token_id": ids["startoftranscript"],
        "begin_suppress_tokens": [94, ids["endoftext"]],
    }
    sizes = {
        f"{half}_{key}": size
        for half in ("encoder", "decoder")
        for key, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 12}.items()
    }
    config = t.WhisperConfig(
        **common,
        **sizes,
        d_model=8,
        num_mel_bins=10,
        vocab_size=ids["notimestamps"] + 52,
        max_source_positions=50,
        max_target_positions=24,
    )
    english = common | {
        "max_length": 24,
        "no_timestamps_token_id": ids["notimestamps"],
        "max_initial_timestamp_index": 5,
        "suppress_tokens": [*range(60), *range(ids["startoftranscript"], ids["notimestamps"])],
        "is_multilingual": False,
        "forced_decoder_ids": [[1, ids["notimestamps"]]],
    }
    multilingual = english | {
        "is_multilingual": True,
        "forced_decoder_ids": [[1, None], [2, ids["transcribe"]]],
        "lang_to_id": {f"<|{code}|>": ids[code] for code in ("en", "de", "fr")},
        "task_to_id": {task: ids[task] for task in ("translate", "transcribe")},
    }
    chosen = [{"language": code, "task": "translate"} for code in ("en", "de")] + [{"language": "fr"}]
    for name, generation, choices in [("whisper", multilingual, chosen), ("whisper_english", english, [])]:
        model = t.WhisperForConditionalGeneration(config)
        model.model.decoder.embed_positions.weight.data *= 150  # So that it does not repeat one token.
        model.model.decoder.layer_norm.weight.data *= 3  # So that one token can outweigh all the timestamps.
        folder = save(root / name, model, t.WhisperFeatureExtractor(10, chunk_length=1), tokenizer, spread=0.5)
        write_json(folder / "generation_config.json", generation)
        calls = [(15900, options) for options in [{}, {"timestamps": True}, *choices]] + [(70050, {}), (48030, {})]
        transcripts = [
            encoders.transcript(folder, sound(count), options) | {"count": count} for count, options in calls
        ]
        write_json(folder / "transcripts.json", transcripts)
        save_file(encoders.of_speech(folder, sound(9000), RATE / 10), folder / "expected.safetensors")


def make(root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    for models in (text_models, image_models, timm_models, speech_models):
        torch.manual_seed(1)
        models(root)
    for path in root.rglob("tokenizer.json"):
        write_json(path, json.loads(path.read_text()))


if __name__ == "__main__":
    t.logging.set_verbosity_error()
    t.logging.disable_progress_bar()
    make(FIXTURES / "models" / "encoders")
