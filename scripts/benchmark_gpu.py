"""Times GPT-2 124M and the optimizers on a GPU beside PyTorch, for scripts/gpu-check.

The contenders take turns, as in scripts/benchmark. One that fails or runs out of time is named, and
the others go on. Every turn is added to the file of figures as soon as it is over.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from benchmark import GPT2, Case, ContenderError, Peer, header, row

FULL = Case("GPT-2 124M", "gpt2-124m", 5, GPT2 | {"batch": 64, "length": 1024})
TINY = {"layers": 2, "width": 64, "heads": 2, "vocab": 256, "context": 256}
REHEARSAL = Case("A tiny model", "gpt2-tiny", 2, TINY | {"batch": 2, "length": 16})
OPTIMIZERS = {  # nibble's options, and their counterpart in torchao
    "--optim adamw8bit": "AdamW8bit",
    "--optim adamw4bit": "AdamW4bit",
    "--optim adamwfp8": "AdamWFp8",
    "--offload optimizer": "CPUOffloadOptimizer",
}
ROUNDS = 3

Figures = dict[str, Any]


@dataclass
class Contender:
    name: str
    take_turn: Callable[[], Figures] | None = None
    note: str = ""
    turns: list[Figures] = field(default_factory=list)

    def cell(self, figure: str, form: str) -> str:
        values = [turn[figure] for turn in self.turns if turn.get(figure) is not None]
        return format(median(values), form) if values else "-"


class Contest:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.deadline = time.monotonic() + args.seconds
        self.complete = True
        self.case = REHEARSAL if args.emulated else FULL
        while self.case.sizes["batch"] > 1 and not self.nibble("plan", "")["fits"]:
            sizes = self.case.sizes
            self.case = replace(self.case, sizes=sizes | {"batch": sizes["batch"] // 2})

    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def nibble(self, command: str, options: str) -> Any:
        size = self.case.sizes
        words = (
            f"{command} --json --device cuda --precision bf16-mixed --model {self.case.preset} "
            f"--layers {size['layers']} --width {size['width']} --heads {size['heads']} "
            f"--batch-size {size['batch']} --seq-len {size['length']} {options}"
        )
        done = subprocess.run(
            [self.args.nibble, *words.split()],
            capture_output=True,
            text=True,
            timeout=self.seconds_left(),
        )
        if done.returncode != 0:
            raise ContenderError(done.stderr.strip().rpartition("\n")[2] or "it was killed")
        return json.loads(done.stdout)

    def ours(self, options: str) -> Contender:
        timed = f"--steps {self.case.steps} {options}"
        return Contender(f"nibble {options}", lambda: self.nibble("bench", timed))

    def theirs(self, name: str, flags: list[str], share: float, stack: ExitStack) -> Contender:
        """PyTorch may take `share` of the time left to warm up, which is mostly compiling. It gets
        a padded vocabulary, without which its largest product is slow."""
        size = self.case.sizes
        case = replace(self.case, sizes=size | {"vocab": -(-size["vocab"] // 64) * 64})
        flags = [*flags, "--bf16", "--updates", "--device", "cpu" if self.args.emulated else "cuda"]
        contender = Contender(name)
        try:
            peer = Peer(case, flags, stack, patience=self.seconds_left() * share)
        except ContenderError as error:
            self.drop(contender, error)
            return contender

        def take_turn() -> Figures:
            result = peer.ask(case.steps)
            if result["micro_batches"] > 1:
                contender.note = f"in {result['micro_batches']} micro-batches, to fit"
            return {
                "tokens_per_second": size["batch"] * size["length"] / median(result["seconds"]),
                "update_params_per_second": result["params"] / median(result["update_seconds"]),
            }

        contender.take_turn = take_turn
        return contender

    def torchao(self, name: str, stack: ExitStack) -> Contender:
        title = f"torchao {name}, eager model"
        if not find_spec("torchao"):
            return Contender(title, note="torchao is not installed")
        if self.args.emulated and name == "CPUOffloadOptimizer":
            return Contender(title, note="needs a real card")
        return self.theirs(title, ["--optimizer", name], 0.3, stack)

    def drop(self, contender: Contender, error: Exception) -> None:
        late = isinstance(error, subprocess.TimeoutExpired)
        contender.note = "ran out of time" if late else str(error)
        contender.take_turn = None
        self.complete = False

    def run(self, contenders: list[Contender]) -> None:
        for contender in contenders * ROUNDS:
            if not contender.take_turn:
                continue
            try:
                contender.turns.append(contender.take_turn())
            except (ContenderError, BrokenPipeError, subprocess.TimeoutExpired) as error:
                self.drop(contender, error)
                continue
            about = {"contender": contender.name, "emulated": self.args.emulated}
            with self.args.figures.open("a") as figures:
                print(json.dumps(about | contender.turns[-1]), file=figures)
        for c in contenders:
            speed, share = c.cell("tokens_per_second", ",.0f"), c.cell("share_of_peak", ".1%")
            row(c.name, speed, share, c.cell("update_params_per_second", ",.0f"), c.note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nibble", required=True, help="the binary")
    parser.add_argument("--figures", type=Path, required=True, help="gets a line of JSON a turn")
    parser.add_argument("--seconds", type=float, required=True, help="the time allowed")
    parser.add_argument("--emulated", action="store_true", help="a tiny model, and no real card")
    try:
        contest = Contest(parser.parse_args())
    except ContenderError as error:
        sys.exit(str(error))

    case = contest.case
    if contest.args.emulated:
        print("A rehearsal on the emulated GPU and on the CPU: none of these is a GPU figure.")
    print(f"{case.title}, {case.sizes['batch']} x {case.sizes['length']}, bf16-mixed.")
    print(f"Medians of {ROUNDS} turns of {case.steps} steps.\n")
    header("Contender", "Tokens/s", "Of the peak", "Update alone, parameters/s", "Note")
    with ExitStack() as stack:
        eager = contest.theirs("PyTorch eager, fused AdamW", [], 0.3, stack)
        compiled = contest.theirs("PyTorch compiled, fused AdamW", ["--compile"], 0.6, stack)
        contest.run([contest.ours("--optim adamw"), eager, compiled])
    for options, counterpart in OPTIMIZERS.items():
        with ExitStack() as stack:
            contest.run([contest.ours(options), contest.torchao(counterpart, stack)])
    sys.exit(0 if contest.complete else 1)


if __name__ == "__main__":
    main()
