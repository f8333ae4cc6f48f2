"""Times PyTorch's fused causal attention at each shape of which gpu_look.py has taken a profile."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from contenders import record
from tables import header, row, show_seconds
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
PASSES = ("attention forward", "attention backward")  # as nibble's profile names them


def seconds_of(work: Callable[[], object], device: str) -> float:
    """Calls are queued ten at a time, so that a GPU does not wait for Python."""
    calls, times = 10, []
    for _ in range(1 + 5):  # the first round warms up
        began = time.perf_counter()
        for _ in range(calls):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / calls)
    return median(times[1:])


def time_passes(size: dict[str, int], device: str) -> list[float]:
    def random(heads: int) -> torch.Tensor:  # (batch, head, token, D), laid out as a model has it
        shape = size["batch"], size["length"], heads, size["width"] // size["heads"]
        return torch.randn(shape, dtype=torch.bfloat16, device=device).transpose(1, 2)

    heads, groups = size["heads"], size.get("groups", size["heads"])
    q, k, v = (random(count).requires_grad_() for count in (heads, groups, groups))

    def forward() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=groups < heads
        )

    out, dout = forward(), random(heads)
    return [
        seconds_of(forward, device),
        seconds_of(lambda: torch.autograd.grad(out, (q, k, v), dout, retain_graph=True), device),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, required=True, help="has the profiles; gets more")
    parser.add_argument("--emulated", action="store_true", help="use the CPU")
    args = parser.parse_args()
    lines = map(json.loads, args.figures.read_text().splitlines())
    print("\nCausal attention in bf16, for one block.\n")
    header("Batch x tokens x heads", "Contender", "Forward", "Backward", "Times nibble's time")
    for profile in [line for line in lines if "sizes" in line]:
        size = profile["sizes"]
        shape = f"{size['batch']} x {size['length']} x {size['heads']}"
        each = {
            kernel["name"]: kernel["seconds"] / kernel["calls"] for kernel in profile["kernels"]
        }
        ours = [each[name] for name in PASSES]
        row(shape, "nibble", *map(show_seconds, ours), "1")
        for name, backend in BACKENDS.items():
            try:
                with sdpa_kernel(backend):
                    theirs = time_passes(size, "cpu" if args.emulated else "cuda")
            except RuntimeError as error:  # this back end does not take the shape, or the device
                row(shape, f"PyTorch, {name}", "-", "-", str(error).partition("\n")[0][:80])
                continue
            ratio = f"{sum(theirs) / sum(ours):.2f}"
            row(shape, f"PyTorch, {name}", *map(show_seconds, theirs), ratio)
            record(args, f"PyTorch's {name} at {shape}", dict(zip(PASSES, theirs, strict=True)))


if __name__ == "__main__":
    main()
