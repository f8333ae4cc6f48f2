"""Runs the programs under test."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NIBBLE_BUILD", SOURCE / "build")).resolve()


EMULATED = "emulated GPU"  # may stand wherever a set of kernels is named


def flags(**options: object) -> list[str]:
    """lr=1, shuffle=False, freeze=("a", "b") is --lr=1 --no-shuffle --freeze=a --freeze=b."""
    words = []
    for key, value in options.items():
        name = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, tuple):
            words += [f"--{name}={item}" for item in value]
        elif value is not None:
            words.append(f"--{name}={value}")
    return words


def run(
    *words: str, program: str = "nibble", kernels: str | None = None, status: int = 0
) -> subprocess.CompletedProcess[bytes]:
    # Offline and blind to cards, so that a command means the same on any machine.
    env = os.environ | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    if kernels == EMULATED:
        program, words = "nibble-emulated", (*words, "--device=cuda", "--precision=fp32")
    elif kernels:
        env["NIBBLE_KERNELS"] = kernels
    done = subprocess.run([BUILD / program, *words], capture_output=True, env=env, check=False)
    assert done.returncode == status, (done.returncode, done.stderr)
    return done


def kernel_sets() -> list[str]:
    """All that this processor can run."""
    sets = run("--version").stdout.decode().split("cpu kernels:")[1].splitlines()[0].split()
    assert len(sets) >= 2  # the reference, and a fast one
    return sets


def machines() -> list[Any]:
    """The sets of kernels, and then the emulated GPU."""
    absent = pytest.mark.skipif(not (BUILD / "nibble-emulated").exists(), reason="it is not built")
    return [*kernel_sets(), pytest.param(EMULATED, marks=absent)]


def train(out: Path, kernels: str | None = None, **options: object) -> list[dict[str, Any]]:
    """Trains on the samples in order, with none held out, and returns each step's metrics."""
    run("train", *flags(out=out, shuffle=False, val_fraction=0, **options), kernels=kernels)
    events = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "step"]


def loss(model: Path, data: Path, **options: object) -> float:
    done = run("eval", *flags(model=model, data=data, json=True, **options))
    assert b"warning" not in done.stderr, done.stderr
    return float(json.loads(done.stdout)["loss"])


def sample(model: Path, kernels: str | None = None, **options: object) -> bytes:
    return run("sample", *flags(model=model, **options), kernels=kernels).stdout.removesuffix(b"\n")
