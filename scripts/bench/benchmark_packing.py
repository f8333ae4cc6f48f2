"""Times an epoch of fine-tuning on chats of unequal lengths: packed, padded, and by TRL."""

import json
import os
import random
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmark_scaling import output_of
from contenders import SCRIPTS, ContenderError, peer_environment

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRL_MODES = ("accumulated", "padding-free", "padded", "compiled")
CHATS, BATCH = 16, 8  # the batch is TRL's default
SHORTEST, LONGEST = 30, 1000
TURNS, VOCABULARY, IGNORE_INDEX = 4, 49152, -100
LOSS_TOLERANCE = 1e-3  # enough to show that the programs score the same tokens


def write_chats(path: Path, count: int, shortest: int, longest: int) -> None:
    """Random tokens. The lengths are evenly spaced, and the assistant has every second turn."""
    chance = random.Random(0)
    lengths = [shortest + (longest - shortest) * i // (count - 1) for i in range(count)]
    chance.shuffle(lengths)
    with path.open("w") as file:
        for length in lengths:
            ids = [chance.randrange(VOCABULARY) for _ in range(length)]
            labels = [x if t * TURNS // length % 2 else IGNORE_INDEX for t, x in enumerate(ids)]
            print(json.dumps({"input_ids": ids, "labels": labels}), file=file)


def nibble_epoch(binary: str, model: str, data: Path, batch: int, flag: str) -> tuple[float, float]:
    """The seconds of an epoch's steps after one step of warm-up, and that step's loss."""
    steps_in_epoch = len(data.read_text().splitlines()) // batch
    out = data.parent / "run"
    command = [binary, "train", "--model", model, "--data", str(data), "--out", str(out), flag]
    command += ["--device=cpu", "--precision=fp32", f"--batch-size={batch}", "--val-fraction=0"]
    command += ["--no-shuffle", "--no-save", "--overwrite", f"--steps={1 + steps_in_epoch}"]
    output_of(command, os.environ | {"NIBBLE_CACHE": str(data.parent)})
    events = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    steps = [event for event in events if event["event"] == "step"]
    return sum(step["seconds"] for step in steps[1:]), steps[0]["loss"]


def trl_epoch(model: str, data: Path, batch: int, mode: str) -> tuple[float, float]:
    script = SCRIPTS / "bench" / "peer_sft.py"
    command = [sys.executable, str(script), model, str(data), str(batch), mode]
    answer = json.loads(output_of(command, peer_environment()))
    return answer["seconds"], answer["loss"]


def run(binary: str, trl_modes: list[str], rounds: int, tiny: bool) -> dict[str, list[float]]:
    """The seconds of each round, for --pack, --no-pack and each of TRL's modes."""
    files = ["*.json", "model.safetensors"]
    model = import_module("huggingface_hub").snapshot_download(MODEL, allow_patterns=files)
    seconds: dict[str, list[float]] = {name: [] for name in ("--pack", "--no-pack", *trl_modes)}
    with tempfile.TemporaryDirectory() as folder:
        data, batch = Path(folder, "chats.jsonl"), 2 if tiny else BATCH
        write_chats(data, *((2, 8, 24) if tiny else (CHATS, SHORTEST, LONGEST)))
        for _ in range(rounds):
            losses = {}
            for name, times in seconds.items():
                time, losses[name] = (
                    trl_epoch(model, data, batch, name)
                    if name in trl_modes
                    else nibble_epoch(binary, model, data, batch, name)
                )
                times.append(time)
            if max(losses.values()) - min(losses.values()) > LOSS_TOLERANCE:
                raise ContenderError(f"the first step's losses differ: {losses}")
    return seconds
