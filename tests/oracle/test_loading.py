"""The forms in which GPT-2 folders come. Each must give transformers' loss, or be refused."""

import json
from collections.abc import Callable
from pathlib import Path

import gpt2
import nibble
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import GPT2LMHeadModel

Tensors = dict[str, Tensor]
TABLE, HEAD = "transformer.wte.weight", "lm_head.weight"


def without_prefix(tensors: Tensors) -> Tensors:
    return {name.removeprefix("transformer."): p for name, p in tensors.items()}


def with_masks(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    for layer in range(gpt2.TIED["n_layer"]):
        tensors[f"transformer.h.{layer}.attn.bias"] = torch.ones(1, 1, 32, 32).tril().to(dtype)
        tensors[f"transformer.h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    return tensors


FORMS: dict[str, tuple[gpt2.Config, Callable[[Tensors], Tensors]]] = {
    "tied, with a head": (gpt2.TIED, lambda t: t | {HEAD: t[TABLE].clone()}),
    "tied, only the head": (gpt2.TIED, lambda t: {HEAD if n == TABLE else n: t[n] for n in t}),
    "tied, no prefix": (gpt2.TIED, without_prefix),
    "untied, no prefix": (gpt2.UNTIED, without_prefix),
    "byte masks": (gpt2.TIED, lambda t: with_masks(t, torch.uint8)),
    "bool masks": (gpt2.UNTIED, lambda t: with_masks(t, torch.bool)),
    "float masks, no prefix": (gpt2.TIED, lambda t: without_prefix(with_masks(t, torch.float32))),
    "bf16": (gpt2.TIED, lambda t: {name: p.bfloat16() for name, p in t.items()}),
    "fp16 matrices": (
        gpt2.TIED,
        lambda t: {n: p.half() if p.dim() > 1 else p for n, p in t.items()},
    ),
}


def rewrite_weights(folder: Path, change: Callable[[Tensors], Tensors]) -> None:
    path = folder / "model.safetensors"
    tensors = {name: p.clone() for name, p in load_file(path).items()}
    save_file(change(tensors), path, metadata={"format": "pt"})


def rewrite_config(folder: Path, drop: tuple[str, ...] = (), **settings: object) -> None:
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in drop}
    (folder / "config.json").write_text(json.dumps(kept | settings))


def assert_same_loss(folder: Path) -> None:
    """Loads without gpt2.load's check, since transformers reports the masks that it ignores."""
    data = gpt2.save_text(folder.parent, 1000)
    model = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32)
    theirs = gpt2.loss(model, data.read_bytes(), 32)
    assert nibble.loss(folder, data) == pytest.approx(theirs, abs=gpt2.SAME_LOSS)


def refusal(folder: Path) -> str:
    words = nibble.flags(model=folder, data=gpt2.save_text(folder.parent, 1000))
    return nibble.run("eval", *words, status=1).stderr.decode()


@pytest.mark.parametrize("form", FORMS)
def test_form_of_weights(form: str, tmp_path: Path) -> None:
    config, change = FORMS[form]
    folder = gpt2.save_random(tmp_path / "start", config, gpt2.SHARP)
    usual_names = load_file(folder / "model.safetensors").keys()
    rewrite_weights(folder, change)
    assert_same_loss(folder)

    nibble.train(tmp_path / "run", model=folder, data=tmp_path / "text.txt", steps=1)
    assert load_file(tmp_path / "run/model/model.safetensors").keys() == usual_names
    assert_same_loss(tmp_path / "run/model")


@pytest.mark.parametrize("activation", ["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu"])
def test_names_of_the_activation(activation: str, tmp_path: Path) -> None:
    config = gpt2.TIED | {"activation_function": activation}
    assert_same_loss(gpt2.save_random(tmp_path / "start", config, gpt2.SHARP))


def test_defaults_and_aliases_in_the_config(tmp_path: Path) -> None:
    folder = gpt2.save_random(tmp_path / "start", gpt2.TIED, gpt2.SHARP)
    usual = ("activation_function", "layer_norm_epsilon", "n_inner", "tie_word_embeddings")
    rewrite_config(
        folder,
        drop=(*usual, "n_layer", "n_embd", "n_head", "n_positions"),
        num_hidden_layers=2,
        hidden_size=64,
        num_attention_heads=4,
        max_position_embeddings=32,
    )
    assert_same_loss(folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("activation_function", "relu"),
        ("scale_attn_weights", False),
        ("scale_attn_by_inverse_layer_idx", True),
    ],
)
def test_other_arithmetic_is_refused(key: str, value: object, tmp_path: Path) -> None:
    assert key in refusal(gpt2.save_random(tmp_path / "start", gpt2.TIED | {key: value}))


def test_untied_without_a_head_is_refused(tmp_path: Path) -> None:
    """transformers would make up a random head."""
    folder = gpt2.save_random(tmp_path / "start", gpt2.TIED)
    rewrite_config(folder, tie_word_embeddings=False)
    assert HEAD in refusal(folder)


def test_tied_with_another_head_is_refused(tmp_path: Path) -> None:
    folder = gpt2.save_random(tmp_path / "start", gpt2.UNTIED)
    rewrite_config(folder, tie_word_embeddings=True)
    assert HEAD in refusal(folder)
