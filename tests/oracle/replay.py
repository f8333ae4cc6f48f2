"""Gives the same gradients to nibble's optimizer (through replay.c) and to a judge's.

Both sides return a list with one dictionary for each step, under the names that replay.c uses.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import nibble
import torch
from recipe import Recipe, is_quantised, make_optimizer
from safetensors.torch import load, save_file
from torch import Tensor

Tensors = dict[str, Tensor]
MOMENTS = {"m": "exp_avg", "v": "exp_avg_sq", "v_max": "max_exp_avg_sq"}

# torchao quantises the state of a tensor that has 4,096 elements or more, in whole blocks.
SHAPES = {
    "matrix": (96, 128),
    "vector": (4096,),
    "small": (15, 256),
    "half-block": (33, 128),  # whole blocks of 128, but not of 256
    "odd": (67, 63),
    "single": (1,),
}


@dataclass
class Recording:
    weights: Tensors
    gradients: list[Tensors]


def random_recording(steps: int, dtype: torch.dtype = torch.float32) -> Recording:
    """Gradients that use every code: their sizes span five decades, and jump from step to step.

    The matrix starts with blocks that are always zero, always negative, below the least scale, and
    silent after step 3.
    """
    torch.manual_seed(0)
    weights = {name: (0.02 * torch.randn(shape)).to(dtype) for name, shape in SHAPES.items()}
    sizes = {name: 10 ** (-5 * torch.rand(shape)) for name, shape in SHAPES.items()}
    gradients = []
    for step in range(steps):
        g = {name: size * torch.randn_like(size) / 3 ** (step % 4) for name, size in sizes.items()}
        blocks = g["matrix"].view(-1, 256)
        blocks[0] *= 0  # zeros of both signs
        blocks[1] = -blocks[1].abs()
        blocks[2] *= 1e-12
        if step >= 3:
            blocks[3] = 0
        gradients.append({name: value.to(dtype) for name, value in g.items()})
    return Recording(weights, gradients)


def by_nibble(
    recipe: Recipe, recording: Recording, folder: Path
) -> Iterator[tuple[str, list[Tensors]]]:
    """Yields the name and the results of each kernel set."""
    save_file(recording.weights, folder / "weights")
    for step, gradients in enumerate(recording.gradients, 1):
        save_file(gradients, folder / f"gradients-{step}")
    for kernels in nibble.kernel_sets():
        words = nibble.flags(**asdict(recipe))
        nibble.run(str(folder), *words, program="tests/replay", kernels=kernels)
        files = [folder / f"after-{step + 1}" for step in range(recipe.steps)]
        yield kernels, [load(file.read_bytes()) for file in files]
        for file in files:
            file.unlink()


def moment_parts(name: str, moment: Tensor) -> Tensors:
    if not is_quantised(moment):
        return {name: moment}
    parts = vars(moment)
    book = {f"{name}.book": parts["qmap"]} if "qmap" in parts else {}
    return {name: parts["codes"].view(torch.uint8), f"{name}.scales": parts["scale"]} | book


def by_judge(recipe: Recipe, recording: Recording) -> list[Tensors]:
    weights = {name: p.clone() for name, p in recording.weights.items()}
    optimizer = make_optimizer(recipe, weights)
    results = []
    for gradients in recording.gradients:
        for name, p in weights.items():
            p.grad = gradients[name].clone()
        optimizer.step()
        after = dict(weights)
        for name, p in weights.items():
            for ours, theirs in MOMENTS.items():
                if theirs in optimizer.state[p]:
                    after |= moment_parts(f"{name}.{ours}", optimizer.state[p][theirs])
        results.append({name: value.flatten().clone() for name, value in after.items()})
    return results
