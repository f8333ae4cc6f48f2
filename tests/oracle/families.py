"""Small random Llama, Qwen2 and ViT models, made by transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers as hf

Config = dict[str, Any]

LLAMA: Config = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 88}
LLAMA |= {"num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 256}
LLAMA |= {"max_position_embeddings": 64, "bos_token_id": 0, "eos_token_id": 0}
# With these, a head of 16 has pairs that are left alone, slowed in part, and slowed fully.
LLAMA3_ROPE: Config = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE |= {"original_max_position_embeddings": 32}

LANGUAGE_MODELS: dict[str, tuple[str, Config]] = {
    "llama": ("llama", LLAMA),
    # The padding token is the space, so that its embedding's missing gradient shows.
    "llama3": (
        "llama",
        LLAMA
        | {"head_dim": 16, "rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}
        | {"attention_bias": True, "mlp_bias": True, "pad_token_id": 32, "rms_norm_eps": 1e-3},
    ),
    "qwen2": ("qwen2", LLAMA | {"num_attention_heads": 4, "num_key_value_heads": 1}),
}

CLASSES = ["ant", "bee", "cat"]
VIT: Config = {"num_hidden_layers": 2, "hidden_size": 48, "intermediate_size": 80}
VIT |= {"num_attention_heads": 3, "image_size": 16, "patch_size": 4}
VIT |= {"id2label": dict(enumerate(CLASSES))}


def shake(model: Any, deviation: float) -> Any:
    """Biases and norms are random too: at 0 and 1 they would hide a layer that ignored them."""
    for name, p in model.named_parameters():
        p.data = torch.randn_like(p) * deviation + ("norm" in name and name.endswith("weight"))
    return model


def save_language_model(folder: Path, name: str, deviation: float = 0.05, **saving: Any) -> Path:
    torch.manual_seed(0)
    kind, config = LANGUAGE_MODELS[name]
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **config))
    shake(model, deviation).to(saving.pop("dtype", None)).save_pretrained(folder, **saving)
    return folder


def save_vit(folder: Path, deviation: float = 0.05, kind: Any = None, **changes: Any) -> Path:
    torch.manual_seed(0)
    model = (kind or hf.ViTForImageClassification)(hf.ViTConfig(**VIT | changes))
    shake(model, deviation).save_pretrained(folder)
    return folder


def load_vit(folder: Path) -> Any:
    """Every tensor must be there, and nothing else."""
    both: Any = hf.AutoModelForImageClassification.from_pretrained(folder, output_loading_info=True)
    model, report = both
    assert not any(report.values()), report
    return model.eval()
