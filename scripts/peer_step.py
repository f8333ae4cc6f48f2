"""Times whole training steps of GPT-2 in PyTorch, for scripts/benchmark.

The model is the leanest usual form (nanoGPT's): fused attention, fused AdamW, no dropout. A step
does what nibble's does: forward, loss, backward, clipping and the update. After its warm-up this
prints "ready", then answers each line of input, a number of steps, with a line of JSON.
"""

import argparse
import json
import resource
import sys
import time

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "width", "heads", "vocab", "context", "batch", "length"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()

    model = Gpt2(args)
    if args.compile:
        check_compiler_has_vectors()
        model.compile()
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-4, betas=(0.9, 0.95), fused=True)

    def step() -> float:
        began = time.perf_counter()
        tokens = torch.randint(args.vocab, (args.batch, args.length + 1))
        loss = model(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        loss.item()
        return time.perf_counter() - began

    for _ in range(3):
        step()
    print("ready", flush=True)
    for line in sys.stdin:
        result = {
            "seconds": [step() for _ in range(int(line))],
            "params": sum(p.numel() for p in model.parameters()),
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
