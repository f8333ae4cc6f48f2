"""Times the way to one validation loss on the `long` set: PyTorch's tuned AdamW sets that loss, and
nibble and PyTorch's Muon then reach it with the recipe of docs/pretrain.md."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmark_scaling import output_of
from contenders import SCRIPTS, ContenderError, peer_environment, peer_modes

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
LAYERS, WIDTH, HEADS, VOCAB, LENGTH, BATCH = 4, 128, 4, 2048, 64, 16
ADAMW_STEPS, ADAMW = 2560, ["--lr=0.004", "--beta1=0.8"]  # as tuned in experiments/sets/long.conf
RECIPE = ["--optim=muon", "--muon-momentum=0.9", "--beta1=0.8", "--schedule=linear"]
# A schedule depends on the run's length, so each length is a run of its own.
LENGTHS = (0.35, 0.4, 0.45, 0.5, 0.6, 0.8, 1)
TRIAL_STEPS = 150


@dataclass(frozen=True)
class Result:
    seconds: float
    loss: float
    steps: int
    matmul: str = ""  # nibble's


def make_tokens(binary: str, folder: Path) -> None:
    """The set's text, in a vocabulary that is learnt from its training part."""
    subprocess.run([SCRIPTS / "install-packages", "dictionary"], check=True, stdout=sys.stderr)
    unwanted = bytes(b for b in range(256) if b != ord("\n") and not ord(" ") <= b <= ord("~"))
    text = gzip.decompress(DICTIONARY.read_bytes()).translate(None, unwanted)
    (folder / "a.txt").write_bytes(text[:10_000_000])
    (folder / "b.txt").write_bytes(text[10_000_000:10_400_000])
    env, learnt = os.environ | {"NIBBLE_CACHE": str(folder)}, f"{folder}/learnt"
    words = ["--model=gpt2-tiny", f"--vocab-size={VOCAB}", "--val-fraction=0", "--steps=1"]
    output_of([binary, "train", *words, f"--data={folder}/a.txt", f"--out={learnt}"], env)
    for name, split in (("a", "train"), ("b", "val")):
        words = [f"--data={folder}/{name}.txt", f"--out={folder}/{split}.bin"]
        output_of([binary, "tokenize", f"--model={learnt}", *words], env)


def by_nibble(binary: str, folder: Path, steps: int, seed: int) -> Result:
    words = ["--model=gpt2-tiny", f"--layers={LAYERS}", f"--width={WIDTH}", f"--heads={HEADS}"]
    words += [f"--tokenizer={folder}/learnt", f"--data={folder}/train.bin", f"--seq-len={LENGTH}"]
    words += [f"--val={folder}/val.bin", f"--batch-size={BATCH}", f"--steps={steps}", *RECIPE]
    words += [f"--seed={seed}", "--device=cpu", "--eval-every=0", "--no-save", "--overwrite"]
    output_of([binary, "train", *words, f"--out={folder}/run"])
    events = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    seconds = sum(event["seconds"] for event in events if event["event"] == "step")
    loss = next(event["loss"] for event in events if event["event"] == "eval")
    return Result(seconds, loss, steps, saved_settings(folder)["matmul"])


def saved_settings(folder: Path) -> dict[str, str]:
    """What nibble's last run resolved its options to."""
    lines = (folder / "run/config").read_text().splitlines()
    return dict(line.split(" = ", 1) for line in lines if " = " in line)


def recipe_for_pytorch(folder: Path) -> list[str]:
    saved = saved_settings(folder)
    return [f"--{name}={saved[name]}" for name in ("muon-momentum", "lr", "beta1", "schedule")]


def by_pytorch(folder: Path, steps: int, seed: int, flags: list[str]) -> Result:
    words = [f"--layers={LAYERS}", f"--width={WIDTH}", f"--heads={HEADS}", f"--vocab={VOCAB}"]
    words += [f"--context={LENGTH}", f"--batch={BATCH}", f"--steps={steps}", f"--seed={seed}"]
    command = [sys.executable, str(SCRIPTS / "bench/peer_pretrain.py"), str(folder), *words, *flags]
    return Result(**json.loads(output_of(command, peer_environment())), steps=steps)


def shortest_to(loss: float, lengths: list[int], train: Callable[[int], Result]) -> Result:
    for steps in lengths:
        if (result := train(steps)).loss <= loss:
            return result
    raise ContenderError(f"no run reached a loss of {loss:.3f}")


def one_round(binary: str, folder: Path, steps: int, seed: int, mode: list[str]) -> list[Result]:
    """nibble's result, AdamW's, and that of PyTorch's Muon, which starts at nibble's length."""
    adamw = by_pytorch(folder, steps, seed, [*ADAMW, *mode])
    lengths = [round(share * steps) for share in LENGTHS]
    ours = shortest_to(adamw.loss, lengths, lambda n: by_nibble(binary, folder, n, seed))
    flags, lengths = [*recipe_for_pytorch(folder), *mode], lengths[lengths.index(ours.steps) :]
    muon = shortest_to(adamw.loss, lengths, lambda n: by_pytorch(folder, n, seed, flags))
    print(f"seed {seed}: nibble {ours}, AdamW {adamw}, Muon {muon}", file=sys.stderr)
    return [ours, adamw, muon]


def run(binary: str, rounds: int, tiny: bool) -> tuple[str, str, list[list[float]]]:
    """nibble's --matmul, PyTorch's fastest mode, and the rounds' seconds for each side."""
    with tempfile.TemporaryDirectory() as name:
        folder, modes = Path(name), peer_modes()
        make_tokens(binary, folder)
        trials = {m: by_pytorch(folder, TRIAL_STEPS, 0, ADAMW + modes[m]).seconds for m in modes}
        best, steps = min(trials, key=trials.__getitem__), TRIAL_STEPS if tiny else ADAMW_STEPS
        results = [one_round(binary, folder, steps, seed, modes[best]) for seed in range(rounds)]
    seconds = [[result.seconds for result in side] for side in zip(*results, strict=True)]
    return results[0][0].matmul, best, seconds
