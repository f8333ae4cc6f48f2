"""The optimizer alone, on recorded gradients and under every kernel set."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from recipe import LOW_BIT, OPTIMIZERS, Recipe, make_optimizer
from replay import SHAPES, Recording, Tensors, by_judge, by_nibble, random_recording
from torch import Tensor, nn

# PyTorch's vectorised square root can be one unit in the last place off, and ours never is. That
# moves an update by 1e-7 of itself, which can change how the weight rounds: by 1.2e-7 of |p|, or
# 2e-9 at the weights' usual size. Over 20 steps, a few such changes meet in one element.
WEIGHTS = {"atol": 1e-8, "rtol": 1e-6}
EQUAL = {"atol": 0.0, "rtol": 0.0}
LOW_BIT_ADAMW = [name for name in LOW_BIT if name.startswith("adamw")]


def assert_close(ours: Tensor, theirs: Tensor, within: dict[str, float], where: str) -> None:
    torch.testing.assert_close(
        ours, theirs, atol=within["atol"], rtol=within["rtol"], msg=lambda why: f"{where}: {why}"
    )


def assert_same_state(recipe: Recipe, recording: Recording, folder: Path, exact: bool) -> Tensors:
    """After every step: the same choice of formats, and equal codes, scales and books.

    Unless `exact`, the root's last place may show in the weights. WEIGHTS cannot bound that here,
    since low-bit state throws some weights far and back. In each step the root moves the update by
    2^-23 of itself, can tip the three roundings after it, and then can tip the weight's own.
    """
    recipe = replace(recipe, compat="torchao")
    expected = by_judge(recipe, recording)
    assert any(name.endswith(".scales") for name in expected[-1])
    for kernels, results in by_nibble(recipe, recording, folder):
        before = {name: p.flatten() for name, p in recording.weights.items()}
        slack = {name: torch.zeros(len(p)) for name, p in before.items()}
        for step, (ours, theirs) in enumerate(zip(results, expected, strict=True), 1):
            assert ours.keys() == theirs.keys()
            for name, value in theirs.items():
                where = f"{kernels}, step {step}, {name}"
                if name in before and not exact:
                    slack[name] += 2**-23 * (4 * (value - before[name]).abs() + value.abs())
                    before[name] = value
                    assert ((ours[name] - value).abs() <= slack[name]).all(), where
                elif ours[name].dtype != value.dtype or not ours[name].equal(value):
                    assert_close(ours[name], value, EQUAL, where)
    return expected[-1]


def assert_same_weights(
    recipe: Recipe, judge: Recipe, recording: Recording, folder: Path, within: dict[str, float]
) -> None:
    expected = by_judge(judge, recording)[-1]
    for kernels, results in by_nibble(recipe, recording, folder):
        for name in recording.weights:
            assert_close(results[-1][name], expected[name], within, f"{kernels}, {name}")


@pytest.fixture
def exact_root(monkeypatch: pytest.MonkeyPatch) -> None:
    """Gives PyTorch a correctly rounded square root, after which the weights are equal too.

    Without it, a weight's last bit would reach the state through Adam's decay, and would now and
    then tip the rounding of a bf16 weight.
    """
    monkeypatch.setattr(Tensor, "sqrt", lambda x: torch.sqrt(x.double()).to(x.dtype))


@pytest.mark.parametrize("optim", LOW_BIT)
def test_state_equals_torchao(optim: str, tmp_path: Path) -> None:
    """torchao as it comes, with its own defaults."""
    recipe = Recipe(optim, beta2=0.999, weight_decay=0.01 if optim in LOW_BIT_ADAMW else 0)
    last = assert_same_state(recipe, random_recording(recipe.steps), tmp_path, exact=False)
    quantised = {name for name in SHAPES if f"{name}.m.scales" in last}
    assert quantised == {"matrix", "vector"} | ({"half-block"} if "4bit" in optim else set())
    assert ("matrix.m.book" in last) == ("fp8" not in optim)


@pytest.mark.usefixtures("exact_root")
@pytest.mark.parametrize("precision", ["fp32", "bf16-true"])
@pytest.mark.parametrize("optim", LOW_BIT)
def test_state_and_weights_equal_torchao(optim: str, precision: str, tmp_path: Path) -> None:
    recipe = Recipe(optim, precision=precision, decay_1d=True)
    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    last = assert_same_state(recipe, random_recording(recipe.steps, dtype), tmp_path, exact=True)
    assert last["small.v"].dtype == last["odd.m"].dtype == dtype


@pytest.mark.parametrize("block_size", [16, 64, 2048, 4096])
@pytest.mark.parametrize("optim", LOW_BIT_ADAMW)
def test_other_block_sizes(optim: str, block_size: int, tmp_path: Path) -> None:
    recipe = Recipe(optim, block_size=block_size)
    last = assert_same_state(recipe, random_recording(recipe.steps), tmp_path, exact=False)
    assert len(last["vector.v.scales"]) == 4096 // block_size


@pytest.mark.parametrize("optim", LOW_BIT_ADAMW)
def test_two_groups_and_betas_below_a_half(optim: str, tmp_path: Path) -> None:
    """A beta below a half makes PyTorch interpolate from the other end."""
    recipe = Recipe(optim, beta1=0.3, beta2=0.45, eps=1e-6, decay_1d=True)
    recipe = replace(recipe, lr_scale=("m*=0.1", "odd=0.1"), no_decay=("m*", "odd"))
    assert_same_state(recipe, random_recording(recipe.steps), tmp_path, exact=False)


@pytest.mark.parametrize("compat", ["none", "torchao"])
@pytest.mark.parametrize("optim", OPTIMIZERS)
def test_name_alone_decides_the_decay(optim: str, compat: str, tmp_path: Path) -> None:
    """The first step reads no stored state, so every format must give PyTorch's weights."""
    recipe = Recipe(optim, steps=1, weight_decay=0.1, decay_1d=True, compat=compat)
    same, other = ("adamw", "adam") if optim.startswith("adamw") else ("adam", "adamw")
    recording = random_recording(1)
    assert_same_weights(recipe, replace(recipe, optim=same), recording, tmp_path, WEIGHTS)
    with pytest.raises(AssertionError, match="not close"):
        assert_same_weights(recipe, replace(recipe, optim=other), recording, tmp_path, WEIGHTS)


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("optim", ["adam", "adamw"])
def test_fp32_state_matches_pytorch(optim: str, amsgrad: bool, tmp_path: Path) -> None:
    recipe = Recipe(optim, amsgrad=amsgrad)
    recording = random_recording(recipe.steps)
    assert_same_weights(recipe, recipe, recording, tmp_path, WEIGHTS)


def record_mlp(recipe: Recipe) -> Recording:
    """The gradients that the judge meets while it trains a 32-1024-128 net on its summed output."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(32, 1024), nn.ReLU(), nn.Linear(1024, 128))
    weights: Tensors = dict(net.named_parameters())
    recording = Recording({name: p.detach().clone() for name, p in weights.items()}, [])
    optimizer = make_optimizer(recipe, weights)
    for _ in range(recipe.steps):
        optimizer.zero_grad()
        net(torch.randn(4, 32)).sum().backward()
        recording.gradients.append({n: p.grad for n, p in weights.items() if p.grad is not None})
        optimizer.step()
    return recording


@pytest.mark.parametrize("optim", LOW_BIT)
def test_two_steps_of_an_mlp(optim: str, tmp_path: Path) -> None:
    """torchao's test_optim_8bit_correctness and test_optim_4bit_correctness, with their tolerance.

    There the judges are bitsandbytes and lpmm, which need a GPU.
    """
    decay = 0.01 if optim in LOW_BIT_ADAMW else 0
    recipe = Recipe(optim, steps=2, beta2=0.999, weight_decay=decay, decay_1d=True)
    ours, within = replace(recipe, compat="torchao"), {"atol": 1e-5, "rtol": 1e-5}
    assert_same_weights(ours, recipe, record_mlp(recipe), tmp_path, within)


@pytest.mark.parametrize("optim", ["adamw8bit", "adamwfp8"])
def test_defaults_hold_the_weights_that_torchao_throws(optim: str, tmp_path: Path) -> None:
    """Where v rounds to zero and m does not, torchao's second step is thousands of times the rate.

    Ours is an ordinary step of about the rate, so at worst twice that from an unquantised one.
    """
    recipe = Recipe(optim, steps=2, beta2=0.999)
    plain, recording = replace(recipe, optim="adamw"), record_mlp(recipe)
    thrown = by_judge(recipe, recording)[-1]["0.weight"] - recording.weights["0.weight"].flatten()
    assert thrown.abs().max() > 1000 * recipe.lr
    assert_same_weights(recipe, plain, recording, tmp_path, {"atol": 2 * recipe.lr, "rtol": 0})
