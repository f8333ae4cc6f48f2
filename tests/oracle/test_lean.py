"""Muon against torch.optim.Muon, and the factored second moment against its formula."""

from dataclasses import replace
from pathlib import Path

import gpt2
import pytest
import replay
import runs
import torch
from recipe import Recipe
from torch import Tensor

SHAPES = {"wide": (48, 130), "tall": (131, 40), "square": (64, 64), "vector": (64,)}
MUON = Recipe("muon", steps=5, lr=0.01)


def recording(steps: int) -> replay.Recording:
    """Rows and columns differ in size, as in a real gradient."""
    torch.manual_seed(0)
    weights = {name: 0.02 * torch.randn(shape) for name, shape in SHAPES.items()}
    sizes = {n: torch.rand(*s[:-1], 1) * torch.rand(s[-1]) + 0.01 for n, s in SHAPES.items()}
    gradients = [{n: s * torch.randn_like(s) for n, s in sizes.items()} for _ in range(steps)]
    return replay.Recording(weights, gradients)


def without_bf16(monkeypatch: pytest.MonkeyPatch) -> None:
    """PyTorch always orthogonalises in bf16, and nibble in the dtype that it computes in."""
    monkeypatch.setattr(Tensor, "bfloat16", Tensor.clone)


def miss(found: Tensor, wanted: Tensor, start: Tensor) -> float:
    """As a share of the way that the weights have come."""
    return float((found - wanted).norm() / (wanted - start.flatten()).norm())


def test_muon_in_fp32(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """A product of 131 terms errs by 12 roundoffs, and five iterations can magnify that 3.4445^5
    times, in the faintest direction."""
    without_bf16(monkeypatch)
    recorded = recording(MUON.steps)
    wanted = replay.by_judge(MUON, recorded)[-1]
    for kernels, results in replay.by_nibble(MUON, recorded, tmp_path):
        for name, start in recorded.weights.items():
            missed = miss(results[-1][name], wanted[name], start)
            print(f"{kernels} {name}: {missed:.1e}")
            assert missed <= 12 * 2**-24 * 3.4445**5


def test_muon_in_strips(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """From a side of 384 on, a CPU computes half of each symmetric product, and mirrors it."""
    without_bf16(monkeypatch)
    torch.manual_seed(0)
    weights = {"wide": torch.zeros(390, 600), "tall": torch.zeros(600, 390), "bias": torch.zeros(8)}
    recorded = replay.Recording(weights, [{n: torch.randn_like(w) for n, w in weights.items()}])
    recipe = replace(MUON, steps=1)
    wanted = replay.by_judge(recipe, recorded)[-1]
    _, results = next(replay.by_nibble(recipe, recorded, tmp_path))
    for name, start in weights.items():
        assert miss(results[-1][name], wanted[name], start) <= 600**0.5 * 2**-24 * 3.4445**5


def with_steep_spectrum(recorded: replay.Recording) -> replay.Recording:
    """A few directions dominate a real gradient. Here singular value k falls as 1 / k^2."""

    def steepened(g: Tensor) -> Tensor:
        u, s, vt = torch.linalg.svd(g, full_matrices=False)
        return u * (s / torch.arange(1, len(s) + 1) ** 2) @ vt

    first = {n: steepened(g) if g.dim() == 2 else g for n, g in recorded.gradients[0].items()}
    return replay.Recording(recorded.weights, [first] * len(recorded.gradients))


@pytest.mark.parametrize("gram", [False, True], ids=["PyTorch's form", "the Gram form"])
def test_muon_in_bf16(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, gram: bool) -> None:
    """PyTorch rounds each product once. We also round a scaled copy of the first and of the
    second, which makes at most two roundings for one, and so the root of 2 times the error.

    The Gram form has an error of its own, of about 2% in bf16. Its danger lies elsewhere: in faint
    directions, where rounding makes eigenvalues negative. There it must be as good as the other."""
    recorded = with_steep_spectrum(recording(MUON.steps)) if gram else recording(MUON.steps)
    theirs = replay.by_judge(MUON, recorded)[-1]
    without_bf16(monkeypatch)
    exact = replay.by_judge(MUON, recorded)[-1]
    mixed = replace(MUON, precision="bf16-mixed", muon_gram=gram)
    for kernels, results in replay.by_nibble(mixed, recorded, tmp_path):
        for name in ("wide", "tall", "square"):
            start = recorded.weights[name]
            ours, own = (miss(side[name], exact[name], start) for side in (results[-1], theirs))
            print(f"{kernels} {name}: {ours:.1e} against {own:.1e}")
            assert ours <= 2**0.5 * own


@pytest.mark.parametrize("steep", [False, True])
def test_muon_in_int16(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, steep: bool) -> None:
    recorded = with_steep_spectrum(recording(MUON.steps)) if steep else recording(MUON.steps)
    theirs = replay.by_judge(MUON, recorded)[-1]
    without_bf16(monkeypatch)
    exact = replay.by_judge(MUON, recorded)[-1]
    _, results = next(replay.by_nibble(replace(MUON, matmul="int16"), recorded, tmp_path))
    for name in ("wide", "tall", "square"):
        start = recorded.weights[name]
        ours, own = (miss(side[name], exact[name], start) for side in (results[-1], theirs))
        print(f"{name}: {ours:.1e} against {own:.1e}")
        assert ours <= own


def test_muon_trains_as_in_pytorch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    without_bf16(monkeypatch)
    folder = gpt2.save_random(tmp_path / "start", gpt2.SHAPES["untied"])
    recipe = Recipe("muon", grad_clip=1, lr_scale=("*.h.1.mlp.*=2",))
    runs.assert_same_run(runs.by_nibble(recipe, folder), runs.by_judge(recipe, folder), folder)


def test_factored_moment(tmp_path: Path) -> None:
    """In double. Each step rounds the weight, and a dozen times on the way to its update."""
    r = Recipe("adamw-factored", steps=8, m_format="fp32", grad_clip=1)
    recorded = recording(r.steps)
    results = dict(replay.by_nibble(r, recorded, tmp_path))
    for name in ("wide", "tall", "square"):
        p = recorded.weights[name].double()
        m, full_v, was_cut = torch.zeros_like(p), torch.zeros_like(p), False
        for t, gradients in enumerate(recorded.gradients, 1):
            g = gradients[name].double() / torch.nn.utils.get_total_norm(gradients.values())
            m, full_v = m.lerp(g, 1 - r.beta1), full_v.lerp(g * g, 1 - r.beta2)
            v = full_v.sum(1, keepdim=True) * full_v.sum(0) / full_v.sum()
            c1, c2 = 1 - r.beta1**t, (1 - r.beta2**t) ** 0.5
            near_root = ((v.float().view(torch.int32) >> 1) + (127 << 22)).view(torch.float32)
            most = near_root.double() * c1 / c2
            was_cut |= bool((m.abs() > most).any())
            m = m.clamp(-most, most)
            p = p * (1 - r.lr * r.weight_decay) - r.lr * (m / c1) / (v.sqrt() / c2 + r.eps)
        assert was_cut
        limit = r.steps * 2**-24 * (2 * p.abs().max() + 12 * r.lr)
        for kernels, steps in results.items():
            assert (steps[-1][name] - p.flatten()).abs().max() <= limit, f"{kernels}, {name}"
