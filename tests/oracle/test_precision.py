"""Training in bf16.

Two bf16 programs round in different places, so neither gives the other's bits. The yardstick is how
far rounding takes PyTorch from its own fp32 run. An independent error of that size would put us
sqrt(2) yardsticks from PyTorch, and the largest of 20 draws can be twice another's: hence 3.
"""

from dataclasses import replace
from pathlib import Path

import gpt2
import pytest
import torch
from recipe import Recipe
from runs import Run, by_judge, by_nibble, gap, learnt

YARDSTICKS = 3


def distances(a: Run, b: Run, folder: Path) -> torch.Tensor:
    """In the loss, in the gradient's norm, and in the weights."""
    x, y = learnt(a, folder), learnt(b, folder)
    weights = torch.nn.utils.get_total_norm([x[name] - y[name] for name in x]).item()
    return torch.tensor([gap(a.loss, b.loss), gap(a.grad_norm.log(), b.grad_norm.log()), weights])


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
@pytest.mark.parametrize("shape", gpt2.SHAPES)
def test_bf16_matches_pytorch(shape: str, precision: str, tmp_path: Path) -> None:
    folder = gpt2.save_random(tmp_path / "start", gpt2.SHAPES[shape])
    fp32, mixed = by_judge(Recipe(), folder), by_judge(Recipe(precision="bf16-mixed"), folder)
    yardstick = distances(mixed, fp32, folder)

    recipe = Recipe(precision=precision, compat="torchao")
    ours = by_nibble(recipe, folder)
    theirs = mixed if precision == "bf16-mixed" else by_judge(recipe, folder)
    print(f"gaps {distances(ours, theirs, folder).tolist()}, yardstick {yardstick.tolist()}")
    assert (distances(ours, theirs, folder) <= YARDSTICKS * yardstick).all()
    assert (distances(ours, fp32, folder) >= yardstick / 10).all()  # it did compute in bf16


@pytest.mark.parametrize(("rounding", "like"), [("stochastic", "fp32"), ("kahan", "bf16-mixed")])
def test_small_updates_reach_bf16_weights(rounding: str, like: str, tmp_path: Path) -> None:
    """The counterpart of torchao's test_optim_bf16_stochastic_round_correctness.

    At this rate an update is under half a unit in the last place of most weights, so rounding to
    nearest loses most of the progress, some 0.04 in loss. Stochastic weights are on average the
    fp32 ones, and Kahan's are the rounded fp32 ones. What is left is noise: weights off by about
    2e-4 at random, times a gradient of norm 3, is 6e-4, and the limit is over five times that.
    """
    folder = gpt2.save_random(tmp_path / "start", gpt2.TIED)
    gpt2.load(folder, torch.bfloat16).save_pretrained(tmp_path / "rounded")
    folder = tmp_path / "rounded"
    recipe = Recipe(lr=1e-5, precision="bf16-true")
    masters = by_judge(replace(recipe, precision=like), folder)
    lost = gap(by_judge(recipe, folder).loss, masters.loss)
    ours = by_nibble(replace(recipe, rounding=rounding), folder)
    print(f"loss gap {gap(ours.loss, masters.loss):.1e}, to nearest {lost:.1e}")
    assert gap(ours.loss, masters.loss) <= lost / 10
