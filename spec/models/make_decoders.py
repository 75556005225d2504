"""Writes spec/fixtures/models/decoders: a tiny model of each family, transformers' results, and one as a GGUF file."""

from __future__ import annotations

from pathlib import Path

import gguf
import torch
import transformers
from decoders import TINY, random_model, reference
from safetensors.torch import save_file
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "models" / "decoders"


def write_gguf(model: transformers.PreTrainedModel, path: Path) -> None:
    """As llama.cpp's converter would, with the names of its Python package."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(config.head_dim)
    writer.add_eos_token_id(config.eos_token_id)
    plain = config.rope_parameters["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
    writer.add_tensor("rope_freqs.weight", (plain / ROPE_INIT_FUNCTIONS["llama3"](config)[0]).numpy())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, array in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            array = array.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType.BF16 if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")), gguf.quantize(array.numpy(), kind), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save(model: transformers.PreTrainedModel, name: str) -> transformers.PreTrainedModel:
    model.bfloat16().save_pretrained(FIXTURES / name)
    (FIXTURES / name / "generation_config.json").unlink(missing_ok=True)
    return type(model).from_pretrained(FIXTURES / name, dtype=torch.float32)


torch.manual_seed(1)
for kind in TINY:
    model = save(random_model(kind), kind)
    if kind == "llama":
        write_gguf(model, FIXTURES / "llama.gguf")
    samples = torch.randint(48, (3, 2, 11)).index_fill(2, torch.tensor([5]), 7)  # That is Mistral's padding token.
    save_file(reference(model, samples, 1e-2), FIXTURES / f"{kind}.safetensors")

loader = transformers.AutoModelForSequenceClassification
classifier = save(random_model("qwen3", loader, num_labels=3, pad_token_id=0, num_hidden_layers=1), "classifier")
ids = torch.tensor([[5, 9, 7, 3], [8, 0, 4, 0], [6, 0, 0, 0]])
save_file({"inputs": ids, "scores": classifier(ids).logits.detach()}, FIXTURES / "classifier.safetensors")
