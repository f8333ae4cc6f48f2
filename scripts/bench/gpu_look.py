"""The parts of gpu-check's first look that run nibble: training beside the CPU, and profiles.

Each result goes into the table and the file of figures as soon as it is known.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from contenders import GPU_CASES, ContenderError, answer_of, case_options, fitted, record
from tables import header, row, show_seconds

MODELS = {"GPT-2": "gpt2-tiny", "Llama": "llama-tiny"}
# The learning rate is low enough that a run is not chaotic. Heads of 64 reach the tensor cores.
TRAIN = "--optim adamw8bit --steps 10 --lr 1e-3 --val-fraction 0 --no-save --threads 1 --layers 2"
SIZE = "--width 128 --heads 2 --seq-len 128 --batch-size 4"
REHEARSAL_SIZE = "--width 64 --heads 2 --seq-len 16 --batch-size 4"

# How far two devices' losses may differ. tests/cli/gpu.c and gpu_float8.c derive these.
FP32_GAP, BF16_GAP, FLOAT8_GAP = 1e-4, math.sqrt(2 * 25 * 2 / 64) * 2**-8, 2e-3
BF16 = "--precision bf16-mixed"
GAPS = {
    "--precision fp32": FP32_GAP,
    BF16: BF16_GAP,
    f"{BF16} --float8 tensorwise": BF16_GAP + FLOAT8_GAP,
    f"{BF16} --float8 rowwise": BF16_GAP + FLOAT8_GAP,
    f"{BF16} --offload weights": BF16_GAP,
}


def losses_of(args: argparse.Namespace, device: str, options: str) -> list[float]:
    size = REHEARSAL_SIZE if args.emulated else SIZE
    with tempfile.TemporaryDirectory() as out:
        command = [args.nibble, "train", "--data", args.text, "--out", out, "--device", device]
        done = subprocess.run(
            [*command, *f"{TRAIN} {size} {options}".split()], capture_output=True, text=True
        )
        if done.returncode != 0:
            raise ContenderError(done.stderr.strip().rpartition("\n")[2] or "it was killed")
        lines = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        steps = [line["loss"] for line in lines if line["event"] == "step"]
    if None in steps:
        raise ContenderError(f"a loss on {device} is not finite")
    return steps


def problem_with(gpu: list[float], gap: float, allowed: float) -> str | None:
    if gap > allowed:
        return "its loss differs from the CPU's"
    # Without this, the comparison would say nothing of the backward pass and the update.
    return "it learns too little" if gpu[0] - gpu[-1] <= 20 * allowed else None


def train(args: argparse.Namespace) -> bool:
    """The CPU's runs go on in the background, and the GPU's one after another."""
    runs = [(m, o) for m in MODELS for o in GAPS if args.float8 or "--float8" not in o]
    print("\nTraining on real text, with 8-bit state, beside the same run on the CPU.\n")
    header("Model", "Options", "Loss", "Largest gap", "Allowed", "Result")
    found: dict[tuple[str, str], list[float]] = {}
    passed = True
    with ThreadPoolExecutor() as pool:
        cpu_runs = [
            pool.submit(losses_of, args, "cpu", f"--model {MODELS[m]} {o}") for m, o in runs
        ]
        for (model, options), cpu_run in zip(runs, cpu_runs, strict=True):
            try:
                gpu = losses_of(args, "cuda", f"--model {MODELS[model]} {options}")
                cpu = cpu_run.result()
            except ContenderError as error:
                row(model, options, "-", "-", "-", f"FAILED: {error}")
                passed = False
                continue
            found[model, options] = gpu
            gap = max(abs(a - b) for a, b in zip(gpu, cpu, strict=True))
            problem = problem_with(gpu, gap, GAPS[options])
            if "--offload" in options and gpu != found.get((model, BF16), gpu):
                problem = "offload changes its losses"
            passed &= not problem
            cells = f"{gpu[0]:.3f} to {gpu[-1]:.3f}", f"{gap:.1e}", f"{GAPS[options]:.1e}"
            row(model, options, *cells, f"FAILED: {problem}" if problem else "ok")
            record(args, f"training {model} {options}", {"gpu_losses": gpu, "cpu_losses": cpu})
    return passed


def show_profile(bench: Any) -> None:
    header("Kernel", "Calls", "Time in a step", "Of the step", "Of the roofline")
    for kernel in bench["kernels"]:
        shares = (kernel[name] for name in ("share_of_step", "share_of_ceiling"))
        cells = ("-" if share is None else f"{share:.1%}" for share in shares)
        row(kernel["name"], str(kernel["calls"]), show_seconds(kernel["seconds"]), *cells)


def profile(args: argparse.Namespace) -> bool:
    case = fitted(args.nibble, GPU_CASES[args.part], args.emulated)
    with ExitStack() as stack:
        options = [f"--steps={case.steps}", *case_options(case, stack)]
        bench = answer_of(args.nibble, "bench", options)
    record(args, f"nibble's profile of {args.part}", bench | {"sizes": case.sizes})
    size, share = case.sizes, bench["share_of_peak"]
    print(
        f"\n{case.title}, {size['layers']} blocks, {size['batch']} x {size['length']}, bf16-mixed:"
        f" {bench['tokens_per_second']:,.0f} tokens/s"
        + ("" if share is None else f", MFU {share:.1%}")
        + ".\n"
    )
    show_profile(bench)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nibble", required=True, help="the binary")
    parser.add_argument("--figures", type=Path, required=True, help="gets a line of JSON a result")
    parser.add_argument("--text", required=True, help="a file to train on")
    parser.add_argument("--float8", action="store_true", help="the GPU has it")
    parser.add_argument("--emulated", action="store_true", help="tiny models, and no real GPU")
    parser.add_argument("part", choices=["train", *GPU_CASES], help="or a model to profile")
    args = parser.parse_args()
    try:
        passed = train(args) if args.part == "train" else profile(args)
    except ContenderError as error:
        sys.exit(str(error))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
