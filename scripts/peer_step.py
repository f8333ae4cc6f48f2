"""Times whole training steps of GPT-2 in PyTorch, for scripts/benchmark and scripts/gpu-check.

The model is the leanest usual form (nanoGPT's): fused attention, fused AdamW, no dropout. A step
does what nibble's does: forward, loss, backward, clipping and the update. After its warm-up this
prints "ready", then answers each line of input, a number of steps, with a line of JSON.
"""

import argparse
import json
import resource
import sys
import time
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        out: Tensor = x + self.mlp(x)
        return out


class Gpt2(nn.Module):
    def __init__(self, shape: argparse.Namespace) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.vocab, shape.width)
        self.positions = nn.Embedding(shape.context, shape.width)
        blocks = (Block(shape.width, shape.heads) for _ in range(shape.layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(shape.width))
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(inputs) + self.positions.weight[: inputs.shape[1]]
        logits = functional.linear(self.body(x), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def check_compiler_has_vectors() -> None:
    """Without them torch.compile silently emits scalar code, which would flatter nibble."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        sys.exit("torch.compile found no vector instructions; preload libsleef.so")


def make_optimizer(model: nn.Module, name: str) -> Any:
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, 0.1), (1, 0.0))
    ]
    settings: dict[str, Any] = {"lr": 1e-4, "betas": (0.9, 0.95)}
    if name == "AdamW":
        return torch.optim.AdamW(groups, fused=True, **settings)
    if name == "CPUOffloadOptimizer":
        settings |= {"optimizer_class": torch.optim.AdamW, "fused": True}
    return getattr(import_module("torchao.optim"), name)(groups, **settings)


class Trainer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.on_gpu = args.device == "cuda"
        with torch.device(args.device):
            self.model = Gpt2(args)
        if args.compile:
            if not self.on_gpu:
                check_compiler_has_vectors()
            self.model.compile()
        self.optimizer = make_optimizer(self.model, args.optimizer)
        self.micro_batches = 1

    def clock(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def find_gradient(self) -> Tensor:
        args = self.args
        self.optimizer.zero_grad(set_to_none=True)
        batch = torch.randint(args.vocab, (args.batch, args.length + 1), device=args.device)
        for tokens in batch.chunk(self.micro_batches):
            with torch.autocast(args.device, torch.bfloat16, enabled=args.bf16):
                loss: Tensor = self.model(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
            (loss / self.micro_batches).backward()
        return loss

    def step(self) -> float:
        began = self.clock()
        loss = self.find_gradient()
        if self.args.optimizer != "CPUOffloadOptimizer":  # which has sent the gradients off
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        loss.item()
        return self.clock() - began

    def update(self) -> float:
        """The optimizer alone, on a new gradient: one that offloads would ignore an old one."""
        self.find_gradient()
        began = self.clock()
        self.optimizer.step()
        return self.clock() - began

    def warm_up(self, steps: int) -> None:
        """A batch that the card cannot hold is split until it can."""
        while steps > 0:
            try:
                self.step()
                steps -= 1
            except torch.OutOfMemoryError:
                if self.micro_batches >= self.args.batch:
                    raise
                self.micro_batches *= 2

    def take_turn(self, steps: int) -> dict[str, Any]:
        self.warm_up(1 if self.on_gpu else 0)  # takes back the memory that was given up
        return {
            "seconds": [self.step() for _ in range(steps)],
            "update_seconds": [self.update() for _ in range(steps if self.args.updates else 0)],
            "micro_batches": self.micro_batches,
            "params": sum(p.numel() for p in self.model.parameters()),
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }

    def answer(self, line: str) -> None:
        if self.on_gpu:
            torch.cuda.empty_cache()  # the next contender needs the card
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "width", "heads", "vocab", "context", "batch", "length"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--bf16", action="store_true", help="compute in bf16 from fp32 weights")
    parser.add_argument("--optimizer", default="AdamW", help="or a class of torchao.optim")
    parser.add_argument("--updates", action="store_true", help="time the optimizer alone too")

    trainer = Trainer(parser.parse_args())
    trainer.warm_up(3)
    trainer.answer("ready")
    for line in sys.stdin:
        trainer.answer(json.dumps(trainer.take_turn(int(line))))


if __name__ == "__main__":
    main()
