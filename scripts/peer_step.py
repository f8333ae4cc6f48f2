"""Times whole training steps in PyTorch, for scripts/benchmark and scripts/gpu-check.

A step does what nibble's does: forward, loss, backward, clipping and the update, by fused AdamW.
After its warm-up this prints "ready", then answers each line of input, a number of steps, with a
line of JSON.
"""

import argparse
import json
import resource
import sys
import time
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WARM_UP_STEPS = 2  # the first compiles and makes the state; in the second, the heap settles


# GPT-2, Llama and ViT in their leanest usual PyTorch form: fused attention, and no dropout. Each
# model takes inputs and targets and returns the loss. Its `body` holds the blocks.
class Block(nn.Module):
    def __init__(self, shape: argparse.Namespace) -> None:
        super().__init__()
        width, hidden = shape.width, shape.hidden or 4 * shape.width
        self.heads, self.reads_text = shape.heads, not shape.patch_width
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, hidden),
            nn.GELU(approximate="tanh" if self.reads_text else "none"),
            nn.Linear(hidden, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=self.reads_text)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        out: Tensor = x + self.mlp(x)
        return out


class Gpt2(nn.Module):
    def __init__(self, shape: argparse.Namespace) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.vocab, shape.width)
        self.positions = nn.Embedding(shape.context, shape.width)
        blocks = (Block(shape) for _ in range(shape.layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(shape.width))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(inputs) + self.positions.weight[: inputs.shape[1]]
        logits = functional.linear(self.body(x), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Vit(nn.Module):
    def __init__(self, shape: argparse.Namespace) -> None:
        super().__init__()
        self.projection = nn.Linear(shape.patch_width, shape.width)
        self.class_token = nn.Parameter(torch.empty(1, shape.width))
        self.positions = nn.Parameter(torch.empty(shape.context, shape.width))
        self.body = nn.Sequential(*(Block(shape) for _ in range(shape.layers)))
        self.head = nn.Sequential(nn.LayerNorm(shape.width), nn.Linear(shape.width, shape.vocab))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        first = self.class_token.expand(len(inputs), 1, -1)
        x = torch.cat((first, self.projection(inputs)), dim=1) + self.positions
        return functional.cross_entropy(self.head(self.body(x)[:, 0]), targets)


def rope(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=-1)
    return torch.cat((a * cosines - b * sines, b * cosines + a * sines), dim=-1).type_as(x)


class LlamaBlock(nn.Module):
    def __init__(self, shape: argparse.Namespace) -> None:
        super().__init__()
        width, hidden, self.size = shape.width, shape.hidden, shape.width // shape.heads
        keys = shape.groups * self.size
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv = nn.ModuleList(nn.Linear(width, n, bias=False) for n in (width, keys, keys))
        self.attention_out = nn.Linear(width, width, bias=False)
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        q, k, v = (part(normed).unflatten(-1, (-1, self.size)).transpose(1, 2) for part in self.qkv)
        attended = functional.scaled_dot_product_attention(
            rope(q, cosines, sines), rope(k, cosines, sines), v, is_causal=True, enable_gqa=True
        )
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        out: Tensor = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return out


class Llama(nn.Module):
    def __init__(self, shape: argparse.Namespace) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.vocab, shape.width)
        self.body = nn.ModuleList(LlamaBlock(shape) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width)
        self.head = nn.Linear(shape.width, shape.vocab, bias=False)
        if shape.tied:
            self.head.weight = self.tokens.weight
        half = shape.width // shape.heads // 2
        angles = torch.arange(shape.length)[:, None] * 5e5 ** (-torch.arange(half) / half)
        self.rope_table = angles.cos(), angles.sin()

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(inputs)
        if torch.is_autocast_enabled(x.device.type):
            x = x.bfloat16()  # the residual stream, as in nibble and torchtitan
        for block in self.body:
            x = block(x, *self.rope_table)
        return functional.cross_entropy(self.head(self.norm(x)).flatten(0, 1), targets.flatten())


def make_model(shape: argparse.Namespace) -> Gpt2 | Llama | Vit:
    model = Vit(shape) if shape.patch_width else Llama(shape) if shape.groups else Gpt2(shape)
    for weight in model.parameters():
        if weight.dim() == 2:
            nn.init.normal_(weight, std=0.02)
    return model


def make_batch(shape: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """Images come cut into patches, as they do to nibble's step."""
    with torch.device(shape.device):
        if shape.patch_width:
            patches = torch.randn(shape.batch, shape.length - 1, shape.patch_width)
            return patches, torch.randint(shape.vocab, (shape.batch,))
        tokens = torch.randint(shape.vocab, (shape.batch, shape.length + 1))
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def convert_to_float8(blocks: nn.Module, recipe: str, emulate: bool) -> None:
    float8 = import_module("torchao.float8")
    config = replace(float8.Float8LinearConfig.from_recipe_name(recipe), emulate=emulate)
    float8.convert_to_float8_training(blocks, config=config)
    assert not any(type(module) is nn.Linear for module in blocks.modules())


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
            self.model = make_model(args)
        if args.float8:
            convert_to_float8(self.model.body, args.float8, emulate=not self.on_gpu)
        if args.compile:
            if not self.on_gpu:
                check_compiler_has_vectors()
            # On a GPU, Llama's blocks share one compiled graph, as in torchtitan.
            for part in self.model.body if args.groups and self.on_gpu else [self.model]:
                part.compile()
        self.optimizer = make_optimizer(self.model, args.optimizer)
        self.micro_batches = 1

    def clock(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def find_gradient(self, inputs: Tensor, targets: Tensor) -> Tensor:
        self.optimizer.zero_grad(set_to_none=True)
        parts = inputs.chunk(self.micro_batches), targets.chunk(self.micro_batches)
        for part in zip(*parts, strict=True):
            with torch.autocast(self.args.device, torch.bfloat16, enabled=self.args.bf16):
                loss: Tensor = self.model(*part)
            (loss / self.micro_batches).backward()
        return loss

    def step(self) -> float:
        batch = make_batch(self.args)
        began = self.clock()
        loss = self.find_gradient(*batch)
        if self.args.optimizer != "CPUOffloadOptimizer":  # which has sent the gradients off
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        loss.item()
        return self.clock() - began

    def update(self) -> float:
        """The optimizer alone, on a new gradient: one that offloads would ignore an old one."""
        self.find_gradient(*make_batch(self.args))
        began = self.clock()
        self.optimizer.step()
        return self.clock() - began

    def warm_up(self, steps: int) -> None:
        """A batch that the GPU cannot hold is split until it can."""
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
            torch.cuda.empty_cache()  # the next contender needs the GPU
        print(line, flush=True)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "width", "heads", "vocab", "context", "batch", "length"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--hidden", type=int, help="the width inside the MLP")
    parser.add_argument("--groups", type=int, help="makes it a Llama with this many KV heads (GQA)")
    parser.add_argument("--tied", type=int, help="1 if a Llama's head is its embedding")
    parser.add_argument("--patch-width", type=int, help="makes it a ViT; --vocab is the classes")
    parser.add_argument("--float8", metavar="RECIPE", help="torchao's; a CPU emulates it")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--bf16", action="store_true", help="compute in bf16 from fp32 weights")
    parser.add_argument("--optimizer", default="AdamW", help="or a class of torchao.optim")
    parser.add_argument("--updates", action="store_true", help="time the optimizer alone too")
    return parser


def main() -> None:
    trainer = Trainer(make_parser().parse_args())
    trainer.warm_up(WARM_UP_STEPS)
    trainer.answer("ready")
    for line in sys.stdin:
        trainer.answer(json.dumps(trainer.take_turn(int(line))))


if __name__ == "__main__":
    main()
