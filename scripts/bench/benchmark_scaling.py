"""Shows how time and memory grow when a job is made ten times as large in one way."""

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from contenders import ContenderError
from tables import Table, show_bytes, show_seconds

TITLES = ("Ten times the", "From", "Time", "Times the work", "Times the time", "Peak")
MODEL = "--device cpu --model gpt2-tiny"
LEAST_MODEL = f"{MODEL} --layers 1 --width 32 --heads 1 --seq-len 32 --batch-size 64"


@dataclass(frozen=True)
class Cost:
    work: float  # in any unit
    seconds: float
    peak_bytes: int


def output_of(command: list[str], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode != 0:
        raise ContenderError(done.stderr)
    return done.stdout


def step_cost(nibble: str, batch: int, length: int) -> Cost:
    """The work is FLOPs, which in attention grow with the square of the length."""
    options = f"{MODEL} --batch-size {batch} --seq-len {length} --steps 5 --untimed-steps 1"
    bench = json.loads(output_of([nibble, "bench", "--json", "--no-profile", *options.split()]))
    seconds = bench["seconds_per_step"]
    return Cost(bench["flops_per_second"] * seconds, seconds, bench["peak_bytes"])


def write_text(path: Path, size: int) -> None:
    """Made-up words, whose frequencies follow Zipf's law."""
    chance = random.Random(0)
    words = ["".join(chance.choices(ascii_lowercase, k=chance.randint(2, 8))) for _ in range(30000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    lines = [" ".join(chance.choices(words, weights, k=2000)) + "\n" for _ in range(100)]
    with path.open("w") as file:
        while size > 0:
            size -= file.write(chance.choice(lines)[:size])


def run_cost(nibble: str, size: int, options: str) -> Cost:
    """A whole run on that many bytes of text, with an empty token cache."""
    with tempfile.TemporaryDirectory() as folder:
        text, out = Path(folder, "text.txt"), Path(folder, "run")
        write_text(text, size)
        command = [nibble, "train", "--data", str(text), "--out", str(out), "--no-save"]
        command += f"{LEAST_MODEL} --val-fraction 0 {options}".split()
        began = time.perf_counter()
        output_of(command, os.environ | {"NIBBLE_CACHE": folder})
        seconds = time.perf_counter() - began
        end: Any = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])
    return Cost(size, seconds, end["peak_bytes"])


def run(nibble: str, page: Path | None) -> None:
    jobs: dict[tuple[str, str], Callable[[int], Cost]] = {
        ("batch, in a step", "8 x 256"): lambda n: step_cost(nibble, 8 * n, 256),
        ("length, in a step", "4 x 256"): lambda n: step_cost(nibble, 4, 256 * n),
        ("data, in an epoch", "0.4 MB"): lambda n: run_cost(nibble, 400_000 * n, "--epochs 1"),
        ("data, to learn a tokenizer, encode and start", "20 MB"): lambda n: run_cost(
            nibble, 20_000_000 * n, "--vocab-size 2048 --steps 1"
        ),
    }
    table = Table(TITLES, page)
    for labels, cost_at in jobs.items():
        small, large = cost_at(1), cost_at(10)
        table.add(
            *labels,
            f"{show_seconds(small.seconds)} to {show_seconds(large.seconds)}",
            f"{large.work / small.work:.1f}",
            f"{large.seconds / small.seconds:.1f}",
            f"{show_bytes(small.peak_bytes)} to {show_bytes(large.peak_bytes)}",
        )
