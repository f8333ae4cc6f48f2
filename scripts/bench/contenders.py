"""nibble and PyTorch as processes that warm up once, and then sleep between their turns."""

import argparse
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

SCRIPTS = Path(__file__).resolve().parents[1]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
GPT2 = {"layers": 12, "width": 768, "heads": 12, "vocab": 50257, "context": 1024}
TINY = {"layers": 2, "width": 64, "heads": 2, "vocab": 256, "context": 256}


@dataclass(frozen=True)
class Case:
    title: str
    preset: str  # nibble's, or none for a Llama
    steps: int  # in one turn
    sizes: dict[str, int]  # as peer_step.py's options
    rounds: int = 3


@dataclass(frozen=True)
class Turn:
    step: float  # median seconds
    update: float  # likewise, of the optimizer alone
    params: int
    peak_bytes: int


class ContenderError(Exception):
    """nibble or PyTorch gave no figure."""


class OutOfTimeError(ContenderError):
    """The contender gave no figure in the time allowed."""


def case_options(case: Case, stack: ExitStack) -> list[str]:
    """nibble's options for the case's model and batch."""
    size = case.sizes
    batch = [f"--batch-size={size['batch']}", f"--seq-len={size['length']}"]
    if case.preset:
        shape = [f"--{name}={size[name]}" for name in ("layers", "width", "heads")]
        return ["--model", case.preset, *shape, *batch]
    config = {
        "model_type": "llama",
        "num_hidden_layers": size["layers"],
        "hidden_size": size["width"],
        "num_attention_heads": size["heads"],
        "num_key_value_heads": size["groups"],
        "intermediate_size": size["hidden"],
        "vocab_size": size["vocab"],
        "max_position_embeddings": size["context"],
        "tie_word_embeddings": bool(size.get("tied")),
    }
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    Path(folder, "config.json").write_text(json.dumps(config))
    return ["--model", folder, "--from-scratch", *batch]


@dataclass(frozen=True)
class GpuCase:
    full: Case
    rehearsal: Case
    shrinks: list[str]  # the sizes to halve until the plan fits the GPU


# A quarter of the blocks and of the vocabulary, so that the head keeps its share of the work.
LLAMA = {"layers": 8, "width": 4096, "heads": 32, "groups": 8, "hidden": 14336, "vocab": 32064}
TINY_BATCH = {"batch": 2, "length": 16}
GPU_CASES = {
    "gpt2": GpuCase(
        Case("GPT-2 124M", "gpt2-124m", 5, GPT2 | {"batch": 64, "length": 1024}),
        Case("A tiny model", "gpt2-tiny", 2, TINY | TINY_BATCH),
        ["batch"],
    ),
    "llama": GpuCase(
        Case("Llama 3 8B's widths", "", 3, LLAMA | {"context": 8192, "batch": 2, "length": 8192}),
        Case("A tiny Llama", "", 2, TINY | {"groups": 1, "hidden": 128} | TINY_BATCH),
        ["layers", "vocab"],
    ),
}


def answer_of(binary: str, command: str, options: list[str], seconds: float | None = None) -> Any:
    """The JSON of one of nibble's commands, on the GPU in bf16-mixed."""
    words = [binary, command, "--json", "--device=cuda", "--precision=bf16-mixed", *options]
    done = subprocess.run(words, capture_output=True, text=True, timeout=seconds)
    if done.returncode != 0:
        raise ContenderError(done.stderr.strip().rpartition("\n")[2] or "it was killed")
    return json.loads(done.stdout)


def fitted(binary: str, choice: GpuCase, emulated: bool, *options: str) -> Case:
    case = choice.rehearsal if emulated else choice.full
    while case.sizes[choice.shrinks[0]] > 1:
        with ExitStack() as stack:
            if answer_of(binary, "plan", [*options, *case_options(case, stack)])["fits"]:
                break
        case = replace(case, sizes=case.sizes | {k: case.sizes[k] // 2 for k in choice.shrinks})
    return case


def record(args: argparse.Namespace, contender: str, figures: dict[str, Any]) -> None:
    """Adds a line to gpu-check's file of figures."""
    with args.figures.open("a") as file:
        print(json.dumps({"contender": contender, "emulated": args.emulated} | figures), file=file)


def peer_environment() -> dict[str, str]:
    """Huge pages, and an allocator that keeps its memory, make PyTorch up to a fifth faster."""
    tuning = {"hugetlb": 1, "mmap_max": 0, "trim_threshold": 1 << 34}
    env = dict(os.environ)
    env["GLIBC_TUNABLES"] = ":".join(f"glibc.malloc.{k}={v}" for k, v in tuning.items())
    # peer_fsdp.py imports peer_step.py from the folder above its own.
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SCRIPTS), env.get("PYTHONPATH")]))
    if (sleef := Path(sys.prefix) / "lib" / "libsleef.so").exists():
        env["LD_PRELOAD"] = str(sleef)
    return env


def peer_modes() -> dict[str, list[str]]:
    """PyTorch's ways to run a step. Autocast is slower than fp32 without bf16 instructions."""
    modes = {"fp32 eager": [], "fp32 compiled": ["--compile"]}
    if not {"avx512_bf16", "amx_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        return modes
    return modes | {"bf16 eager": ["--bf16"], "bf16 compiled": ["--bf16", "--compile"]}


class Contender:
    """A process that prints a line once it is warm, and answers each line of input with JSON."""

    def __init__(
        self,
        name: str,
        command: list[str],
        stack: ExitStack,
        env: dict[str, str] | None = None,
        patience: float | None = None,  # seconds to wait for each answer
    ) -> None:
        self.name, self.patience = name, patience
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=self.log, text=True)
        )
        self.read_line()

    def read_line(self) -> str:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], self.patience)[0]:
            self.process.kill()
            raise OutOfTimeError(f"{self.name} ran out of time")
        if not (line := self.process.stdout.readline()):
            self.log.seek(0)
            sys.stderr.write(self.log.read())
            raise ContenderError(f"{self.name} failed; see above")
        return line

    def start_turn(self, steps: int) -> None:
        print(steps, file=self.process.stdin, flush=True)

    def ask(self, steps: int) -> Any:
        self.start_turn(steps)
        return json.loads(self.read_line())

    def take_turn(self) -> Turn:
        raise NotImplementedError


class Peer(Contender):
    def __init__(
        self, case: Case, flags: list[str], stack: ExitStack, patience: float | None = None
    ) -> None:
        self.steps = case.steps
        script = SCRIPTS / ("bench/peer_fsdp.py" if "--shard" in flags else "peer_step.py")
        sizes = [f"--{name}={size}" for name, size in case.sizes.items()]
        command = [sys.executable, str(script), *sizes, *flags]
        super().__init__("PyTorch", command, stack, peer_environment(), patience)

    def read_line(self) -> str:
        line = super().read_line()
        time.sleep(0.25)  # its idle threads spin for 0.2 s, which would slow the next contender
        return line

    def take_turn(self) -> Turn:
        answer = self.ask(self.steps)
        step, update = median(answer["seconds"]), median(answer["update_seconds"] or [0])
        return Turn(step, update, answer["params"], answer["peak_bytes"])


class Nibble(Contender):
    """On the CPU. Its first turn is its warm-up. Each of several ranks has one thread."""

    def __init__(
        self, binary: str, case: Case, options: list[str], stack: ExitStack, ranks: int = 1
    ) -> None:
        self.steps = case.steps
        command = [binary, "bench", "--json", "--turns", "--no-profile", "--untimed-steps=0"]
        command += ["--device=cpu", f"--steps={case.steps}"]
        command += [*case_options(case, stack), *options]
        if ranks > 1:
            command = [*MPIRUN, "-n", str(ranks), *command, "--threads=1"]
        super().__init__("nibble", command, stack)
        self.matmul = ""  # known after a turn

    def take_turn(self) -> Turn:
        answer = self.ask(self.steps)
        self.matmul = answer["matmul"]
        rate = answer["update_params_per_second"]  # an update in backward has none
        update = answer["params"] / rate if rate else 0
        return Turn(answer["seconds_per_step"], update, answer["params"], answer["peak_bytes"])
