"""Pretrains the `long` set's GPT-2 in PyTorch, and prints the steps' seconds and the final loss."""

import argparse
import json
import math
import time
from pathlib import Path

import torch
from peer_step import Gpt2, check_compiler_has_vectors
from torch import Tensor, nn

HEADER_BYTES = 1024  # of a token file
WARM_UP = 0.05  # of the steps


def samples_of(path: Path, length: int) -> Tensor:
    """Rows of `length` inputs and one more target, as nibble cuts them."""
    tokens = torch.frombuffer(bytearray(path.read_bytes()[HEADER_BYTES:]), dtype=torch.int16)
    return tokens.long().unfold(0, length + 1, length)


def make_model(args: argparse.Namespace) -> Gpt2:
    """With GPT-2's initial weights."""
    model = Gpt2(args)
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            ends_branch = name.endswith(("attention_out.weight", "mlp.3.weight"))
            nn.init.normal_(weight, std=0.02 / math.sqrt(2 * args.layers if ends_branch else 1))
        elif name.endswith("bias"):
            nn.init.zeros_(weight)
    return model


def make_optimizers(model: Gpt2, args: argparse.Namespace) -> list[torch.optim.Optimizer]:
    hidden = [p for p in model.body.parameters() if p.dim() == 2]
    decayed = [model.tokens.weight, model.positions.weight, *([] if args.muon_momentum else hidden)]
    vectors = [p for p in model.parameters() if p.dim() == 1]
    groups = [{"params": decayed, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0}]
    adamw = torch.optim.AdamW(groups, lr=args.lr, betas=(args.beta1, 0.95), fused=True)
    if not args.muon_momentum:
        return [adamw]
    muon = torch.optim.Muon(
        hidden, lr=args.lr, momentum=args.muon_momentum, adjust_lr_fn="match_rms_adamw"
    )
    return [adamw, muon]


def rate(step: int, args: argparse.Namespace) -> float:
    """nibble's schedules, as a share of the peak."""
    warm = math.ceil(WARM_UP * args.steps)
    x = (step - warm - 1) / (args.steps - warm)
    if step <= warm:
        return float(step / warm)
    return float(1 - x if args.schedule == "linear" else (1 + math.cos(math.pi * x)) / 2)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with train.bin and val.bin")
    for name in ("layers", "width", "heads", "vocab", "context", "batch", "steps", "seed"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("lr", "beta1"):
        parser.add_argument(f"--{name}", type=float, required=True)
    parser.add_argument("--schedule", choices=("cosine", "linear"), default="cosine")
    parser.add_argument("--muon-momentum", type=float, help="turns on Muon for the blocks")
    for name in ("compile", "bf16"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.set_defaults(hidden=None, patch_width=None)
    return parser.parse_args()


def main() -> None:
    args = read_arguments()
    torch.manual_seed(args.seed)
    train, val = (samples_of(args.folder / f"{n}.bin", args.context) for n in ("train", "val"))
    batches = torch.randperm(len(train)).split(args.batch)
    model = make_model(args)
    optimizers = make_optimizers(model, args)
    if args.compile:
        check_compiler_has_vectors()
    forward = torch.compile(model) if args.compile else model

    def find_gradient(rows: Tensor) -> None:
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            loss = forward(rows[:, :-1].contiguous(), rows[:, 1:].contiguous())
        loss.backward()

    find_gradient(train[batches[0]])  # compiling is not timed
    began = time.perf_counter()
    for step in range(1, args.steps + 1):
        find_gradient(train[batches[step - 1]])
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = args.lr * rate(step, args)
            optimizer.step()
    seconds = time.perf_counter() - began

    with torch.no_grad():
        total = sum(len(rows) * model(rows[:, :-1], rows[:, 1:]).item() for rows in val.split(64))
    print(json.dumps({"seconds": seconds, "loss": total / len(val)}))


if __name__ == "__main__":
    main()
