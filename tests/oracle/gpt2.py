"""transformers' GPT-2 as a judge: small models, text for them, and their loss."""

import random
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel


def make_text(sentences: int) -> bytes:
    """Common words and rare ones, by Zipf's law. Always the same, so that results repeat."""
    words = (
        "the of a and to is in that it weight for each step with gradient block as by one loss "
        "scale from bits code model rate token layer 8 small keeps memory (zero) Adam quickly "
        "4,096 GPT-2 just vector's exactly; why? QKV 10% x^2 [1] {k} #7 naïve"
    )
    ranked, draw = words.split(), random.Random(0)
    shares = [1 / rank for rank in range(1, len(ranked) + 1)]
    lines = (draw.choices(ranked, shares, k=draw.randint(4, 16)) for _ in range(sentences))
    return "".join(" ".join(line).capitalize() + ".\n" for line in lines).encode()


TEXT = make_text(500)

# Two fp32 forward passes differ by their order of summation. A sum of n terms is off by about
# sqrt(n) * 2^-24 of its size; for n up to 3,072 and a loss of up to 6 that comes to 2e-5.
SAME_LOSS = 2e-5

Config = dict[str, Any]
TIED: Config = {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 32, "vocab_size": 256}
UNTIED: Config = TIED | {"tie_word_embeddings": False}
# No size fills a vector or a tile, and the norms' epsilon is large enough to matter.
AWKWARD: Config = {"n_layer": 3, "n_embd": 39, "n_head": 3, "n_inner": 101, "n_positions": 37}
AWKWARD |= {"vocab_size": 263, "layer_norm_epsilon": 1e-3}
SHAPES = {"tied": TIED, "untied": UNTIED, "awkward": AWKWARD}
# Weights this large make every layer count. At 0.02, attention is nearly a plain mean.
SHARP = 0.2


def save_random(folder: Path, config: Config, deviation: float = 0.02) -> Path:
    """Biases and norms are random too: at 0 and 1 they would hide a layer that ignored them."""
    torch.manual_seed(0)
    usual: Config = {"bos_token_id": 0, "eos_token_id": 0, "initializer_range": deviation}
    model = GPT2LMHeadModel(GPT2Config(**usual | config))
    for name, p in model.named_parameters():
        if p.dim() == 1:
            p.data += torch.randn_like(p) * (0.1 if "ln_" in name else deviation)
    model.save_pretrained(folder)
    return folder


def load(folder: Path, dtype: torch.dtype | str = torch.float32) -> Any:
    """The folder's model, without dropout. Every tensor must be there, and nothing else."""
    both: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    model, report = both
    assert not any(report.values()), report
    return model.eval()


def save_text(folder: Path, size: int) -> Path:
    assert size <= len(TEXT)
    path = folder / "text.txt"
    path.write_bytes(TEXT[:size])
    return path


def samples(tokens: bytes | list[int], length: int) -> Tensor:
    """Row i is tokens i * length to (i + 1) * length, both included: inputs and targets."""
    return torch.tensor(list(tokens)).unfold(0, length + 1, length)


def batch_loss(model: Any, batch: Tensor) -> Tensor:
    logits = model(batch[:, :-1], use_cache=False).logits.float()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())


@torch.no_grad()
def loss(model: Any, tokens: bytes | list[int], length: int) -> float:
    return batch_loss(model, samples(tokens, length)).item()
