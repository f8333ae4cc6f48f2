"""`nibble sample`, which decodes from a cache of keys and values, against transformers."""

from pathlib import Path

import gpt2
import nibble
import pytest
import torch

CONTEXT = 150  # more than one tile of attention
CLEAR_LEAD = 1e-4  # two logits of up to 10, each off by sqrt(256) * 2^-24 of that, with room
# Tied, a model as narrow as the awkward one only repeats its last token.
SHAPES = gpt2.SHAPES | {"awkward": gpt2.AWKWARD | {"tie_word_embeddings": False}}


def greedy(folder: Path, prompt: str) -> list[int]:
    """The prompt, and its continuation up to the end token or the last position."""
    ids = torch.tensor([list(prompt.encode())])
    output = gpt2.load(folder).generate(
        ids, do_sample=False, max_length=CONTEXT, output_logits=True, return_dict_in_generate=True
    )
    best = torch.cat(output.logits).topk(2).values
    assert (best[:, 0] - best[:, 1]).min() > CLEAR_LEAD, "a near tie: take another prompt"
    return list(output.sequences[0].tolist())


def save_model(folder: Path, shape: str, end: int | list[int] | None) -> Path:
    settings = {"n_positions": CONTEXT, "vocab_size": 256, "eos_token_id": end}
    return gpt2.save_random(folder, SHAPES[shape] | settings, gpt2.SHARP)


@pytest.mark.parametrize("prompt", ["a", "Größe: " * 9])
@pytest.mark.parametrize("shape", SHAPES)
def test_greedy_text(shape: str, prompt: str, tmp_path: Path) -> None:
    expected = bytes(greedy(save_model(tmp_path, shape, None), prompt))
    added = expected[len(prompt.encode()) :]
    assert len(expected) == CONTEXT
    assert len(set(added)) > 10  # no rut that any model would follow
    for kernels in nibble.kernel_sets():
        ours = nibble.sample(tmp_path, kernels, prompt=prompt, temperature=0, tokens=len(added))
        assert ours == expected, kernels


def test_stops_at_any_end_token(tmp_path: Path) -> None:
    endless = greedy(save_model(tmp_path / "endless", "untied", None), "a")
    unused, late = min(set(range(256)) - set(endless)), list(dict.fromkeys(endless))[10]
    expected = greedy(save_model(tmp_path / "ends", "untied", [unused, late]), "a")
    assert expected[-1] == late
    assert nibble.sample(tmp_path / "ends", prompt="a", temperature=0) == bytes(expected[:-1])
