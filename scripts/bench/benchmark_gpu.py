"""Times GPT-2 124M, float8 and the optimizers on a GPU beside PyTorch, for scripts/gpu-check.

The contenders take turns, as in scripts/benchmark. One that fails or runs out of time is named, and
the others go on. Every turn is added to the file of figures as soon as it is over.
"""

import argparse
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

from contenders import (
    GPU_CASES,
    ContenderError,
    OutOfTimeError,
    Peer,
    answer_of,
    case_options,
    fitted,
    record,
)
from tables import header, row

RECIPES = ["tensorwise", "rowwise", "rowwise-gw-hp"]
OPTIMIZERS = {  # nibble's options, and their counterpart in torchao
    "--optim adamw8bit": "AdamW8bit",
    "--optim adamw4bit": "AdamW4bit",
    "--optim adamwfp8": "AdamWFp8",
    "--offload optimizer": "CPUOffloadOptimizer",
}
ROUNDS = 3
UNFINISHED = 124  # the exit status with which timeout(1) says the same

Figures = dict[str, Any]


@dataclass
class Entry:
    name: str
    take_turn: Callable[[], Figures] | None = None
    note: str = ""
    turns: list[Figures] = field(default_factory=list)

    def figure(self, name: str) -> float | None:
        values = [turn[name] for turn in self.turns if turn.get(name) is not None]
        return float(median(values)) if values else None

    def cell(self, name: str, form: str) -> str:
        return "-" if (value := self.figure(name)) is None else format(value, form)

    def gain_over(self, other: "Entry") -> str:
        speed, base = self.figure("tokens_per_second"), other.figure("tokens_per_second")
        return f"{speed / base:.2f}" if speed and base else "-"


class Contest:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.deadline = time.monotonic() + args.seconds
        self.status = 0
        self.case = GPU_CASES["gpt2"].full

    def choose(self, model: str, *options: str) -> None:
        self.case = fitted(self.args.nibble, GPU_CASES[model], self.args.emulated, *options)

    def note_error(self, error: Exception) -> str:
        late = isinstance(error, subprocess.TimeoutExpired | OutOfTimeError)
        self.status = (self.status or UNFINISHED) if late else 1
        return "ran out of time" if late else str(error)

    def announce(self, *columns: str) -> None:
        size = self.case.sizes
        print(
            f"\n{self.case.title}, {size['layers']} blocks, {size['batch']} x {size['length']}, "
            f"bf16-mixed.\nMedians of {ROUNDS} turns of {self.case.steps} steps.\n"
        )
        header("Contender", "Tokens/s", "MFU", *columns, "Note")

    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def bench(self, options: str) -> Any:
        with ExitStack() as stack:
            words = [*options.split(), *case_options(self.case, stack)]
            return answer_of(self.args.nibble, "bench", words, self.seconds_left())

    def ours(self, options: str) -> Entry:
        timed = f"--steps {self.case.steps} --no-profile {options}"
        return Entry(f"nibble {options}", lambda: self.bench(timed))

    def theirs(self, name: str, flags: list[str], share: float, stack: ExitStack) -> Entry:
        """PyTorch may take `share` of the time left to warm up, which is mostly compiling. It gets
        a padded vocabulary, without which its largest matmul is slow."""
        size = self.case.sizes
        case = replace(self.case, sizes=size | {"vocab": -(-size["vocab"] // 64) * 64})
        flags = [*flags, "--bf16", "--updates", "--device", "cpu" if self.args.emulated else "cuda"]
        contender = Entry(name)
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

    def torchao(self, name: str, flags: list[str], stack: ExitStack) -> Entry:
        title = f"torchao {name}"
        if not find_spec("torchao"):
            return Entry(title, note="torchao is not installed")
        if self.args.emulated and "CPUOffloadOptimizer" in flags:
            return Entry(title, note="needs a real GPU")
        return self.theirs(title, flags, 0.6 if "--compile" in flags else 0.3, stack)

    def drop(self, contender: Entry, error: Exception) -> None:
        contender.note = self.note_error(error)
        contender.take_turn = None

    def run(self, contenders: list[Entry]) -> None:
        for contender in contenders * ROUNDS:
            if not contender.take_turn:
                continue
            try:
                contender.turns.append(contender.take_turn())
            except (ContenderError, BrokenPipeError, subprocess.TimeoutExpired) as error:
                self.drop(contender, error)
                continue
            record(self.args, contender.name, contender.turns[-1])

    def show(self, c: Entry, last: str) -> None:
        speed, share = c.cell("tokens_per_second", ",.0f"), c.cell("share_of_peak", ".1%")
        row(c.name, speed, share, last, c.note)

    def start_gpt2(self) -> None:
        self.choose("gpt2")
        self.announce("Update alone, parameters/s")

    def run_gpt2(self, contenders: list[Entry]) -> None:
        self.run(contenders)
        for c in contenders:
            self.show(c, c.cell("update_params_per_second", ",.0f"))

    def time_gpt2(self) -> None:
        self.start_gpt2()
        with ExitStack() as stack:
            eager = self.theirs("PyTorch eager, fused AdamW", [], 0.3, stack)
            compiled = self.theirs("PyTorch compiled, fused AdamW", ["--compile"], 0.6, stack)
            self.run_gpt2([self.ours("--optim adamw"), eager, compiled])

    def time_optimizers(self) -> None:
        self.start_gpt2()
        for options, name in OPTIMIZERS.items():
            with ExitStack() as stack:
                peer = self.torchao(f"{name}, eager model", ["--optimizer", name], stack)
                self.run_gpt2([self.ours(options), peer])

    def time_float8(self) -> None:
        """A GPU can hold only one such model, so each PyTorch process runs on its own."""
        self.choose("llama", "--float8=rowwise-gw-hp")  # which needs the most
        self.announce("Speed-up over its own bf16")
        ours = [self.ours(f"--float8 {recipe}") for recipe in ["off", *RECIPES]]
        self.run(ours)
        for c in ours:
            self.show(c, c.gain_over(ours[0]))
        with ExitStack() as stack:
            self.run([plain := self.theirs("PyTorch, compiled blocks", ["--compile"], 0.4, stack)])
        self.show(plain, plain.gain_over(plain))
        with ExitStack() as stack:
            flags = ["--compile", "--float8", "tensorwise"]
            self.run([low := self.torchao("tensorwise, compiled blocks", flags, stack)])
        self.show(low, low.gain_over(plain))


TIMINGS = {
    "gpt2": Contest.time_gpt2,
    "float8": Contest.time_float8,
    "optimizers": Contest.time_optimizers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nibble", required=True, help="the binary")
    parser.add_argument("--figures", type=Path, required=True, help="gets a line of JSON a turn")
    parser.add_argument("--seconds", type=float, required=True, help="the time allowed")
    parser.add_argument("--emulated", action="store_true", help="a tiny model, and no real GPU")
    parser.add_argument("timings", nargs="+", choices=TIMINGS)
    contest = Contest(parser.parse_args())
    for name in contest.args.timings:
        try:
            TIMINGS[name](contest)
        except (ContenderError, subprocess.TimeoutExpired) as error:
            print(f"{name} was not timed: {contest.note_error(error)}", file=sys.stderr)
    sys.exit(contest.status)


if __name__ == "__main__":
    main()
