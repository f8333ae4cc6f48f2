"""Times an epoch of TRL's SFTTrainer on the CPU after one step of warm-up, and prints JSON.

The samples, their order, the global batch and the precision are those of benchmark_packing.py.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any


def settings_of(mode: str, batch: int) -> dict[str, Any]:
    if mode == "padded":
        return {"per_device_train_batch_size": batch}
    if mode == "padding-free":
        return {"per_device_train_batch_size": batch, "padding_free": True, "max_length": None}
    # One sample at a time needs no padding, and no mask but the causal one.
    return {
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": batch,
        "torch_compile": mode == "compiled",
    }


def epoch(args: argparse.Namespace, folder: str) -> dict[str, float]:
    datasets, transformers, trl = map(import_module, ("datasets", "transformers", "trl"))
    records = [json.loads(line) for line in args.data.read_text().splitlines()]
    config = trl.SFTConfig(
        output_dir=folder,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        max_steps=1 + len(records) // args.batch,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        **settings_of(args.mode, args.batch),
    )
    ends: list[float] = []
    clock = transformers.TrainerCallback()
    clock.on_step_end = lambda *_, **__: ends.append(time.perf_counter())
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype="float32"),
        config,
        train_dataset=datasets.Dataset.from_list(records),
        callbacks=[clock],
    )
    trainer.train()
    return {"seconds": ends[-1] - ends[0], "loss": trainer.state.log_history[0]["loss"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("batch", type=int)
    parser.add_argument("mode")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        if args.mode == "compiled":
            epoch(args, folder)  # compiling is not timed
        figures = epoch(args, folder)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
