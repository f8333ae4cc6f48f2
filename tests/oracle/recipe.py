"""A training run's settings under nibble's names, and the PyTorch optimizer that they describe."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import torch
import torchao.optim
from torch import Tensor, nn
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.float8.float8_linear import Float8Linear

OPTIMIZERS: dict[str, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adam8bit": torchao.optim.Adam8bit,
    "adamw8bit": torchao.optim.AdamW8bit,
    "adam4bit": torchao.optim.Adam4bit,
    "adamw4bit": torchao.optim.AdamW4bit,
    "adamfp8": torchao.optim.AdamFp8,
    "adamwfp8": torchao.optim.AdamWFp8,
}
LOW_BIT = [name for name in OPTIMIZERS if name not in ("adam", "adamw")]
FLOAT8_RECIPES = {
    "tensorwise": "tensorwise",
    "rowwise": "rowwise",
    "rowwise-gw-hp": "rowwise_with_gw_hp",
}


@dataclass(frozen=True)
class Recipe:
    optim: str = "adamw"
    steps: int = 20
    lr: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.95
    eps: float = 1e-8
    weight_decay: float = 0.1
    amsgrad: bool = False
    muon_gram: bool | None = None
    grad_clip: float = 0
    block_size: int | None = None
    m_format: str | None = None
    compat: str = "none"
    precision: str = "fp32"
    matmul: str = "float"
    rounding: str | None = None
    float8: str | None = None

    freeze: tuple[str, ...] = ()
    no_decay: tuple[str, ...] = ()
    lr_scale: tuple[str, ...] = ()
    decay_1d: bool = False

    schedule: str = "constant"
    warmup: int = 0
    min_lr: float = 0
    batch_size: int = 4
    grad_accum: int = 1
    seq_len: int = 32


def matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def make_group(recipe: Recipe, name: str, p: Tensor) -> dict[str, Any]:
    rules = (rule.split("=") for rule in reversed(recipe.lr_scale))
    scale = next((float(factor) for glob, factor in rules if fnmatchcase(name, glob)), 1)
    decays = (p.dim() > 1 or recipe.decay_1d) and not matches(name, recipe.no_decay)
    decay = recipe.weight_decay if decays else 0
    return {"params": [p], "lr": recipe.lr * scale, "scale": scale, "weight_decay": decay}


class MuonAndAdamW:
    """The two as one optimizer, whose state is AdamW's."""

    def __init__(self, recipe: Recipe, weights: dict[str, Tensor]) -> None:
        ends = ("*.w?e.*", "lm_head.*")
        hidden = {n: p for n, p in weights.items() if p.dim() == 2 and not matches(n, ends)}
        rest = {n: p for n, p in weights.items() if n not in hidden}
        groups = [make_group(recipe, n, p) for n, p in hidden.items()]
        self.muon = torch.optim.Muon(groups, adjust_lr_fn="match_rms_adamw")
        self.adamw = make_optimizer(replace(recipe, optim="adamw"), rest)
        self.param_groups = self.muon.param_groups + self.adamw.param_groups
        self.state = self.adamw.state

    def zero_grad(self) -> None:
        self.muon.zero_grad()
        self.adamw.zero_grad()

    def step(self) -> None:
        self.muon.step()
        self.adamw.step()


def make_optimizer(recipe: Recipe, weights: dict[str, Tensor]) -> Any:
    """Each tensor that trains is a group of its own."""
    if recipe.optim == "muon":
        return MuonAndAdamW(recipe, weights)
    groups = [make_group(recipe, n, p) for n, p in weights.items() if not matches(n, recipe.freeze)]
    # PyTorch's own would round to bf16 after every operation. torchao's rounds once, as we do.
    plain_bf16 = recipe.optim == "adamw" and recipe.precision == "bf16-true"
    return (torchao.optim._AdamW if plain_bf16 else OPTIMIZERS[recipe.optim])(
        groups,
        betas=(recipe.beta1, recipe.beta2),
        eps=recipe.eps,
        amsgrad=recipe.amsgrad,
        **({"block_size": recipe.block_size} if recipe.block_size else {}),
    )


def is_quantised(moment: Tensor) -> bool:
    return hasattr(moment, "codes")


def emulate_float8(layers: nn.Module, recipe: str) -> None:
    """Every matrix must end in a Float8Linear: torchao passes over GPT-2's without a word."""
    config = Float8LinearConfig.from_recipe_name(FLOAT8_RECIPES[recipe])
    convert_to_float8_training(layers, config=replace(config, emulate=True))
    converted = sum(isinstance(module, Float8Linear) for module in layers.modules())
    assert converted == sum(p.dim() == 2 for p in layers.parameters()) > 0
