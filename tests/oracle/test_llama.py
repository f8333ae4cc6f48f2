"""The Llama family against transformers, on the CPU and on the emulated GPU."""

import json
from dataclasses import replace

import families
import gpt2
import nibble
import pytest
import torch
from recipe import Recipe
from runs import assert_same_run, by_judge, by_nibble
from transformers import AutoTokenizer

TEN_STEPS = Recipe(steps=10, batch_size=2, seq_len=64, grad_clip=1)


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if v != "gone"})
    )


@pytest.mark.parametrize("machine", nibble.machines())
@pytest.mark.parametrize("name", families.LANGUAGE_MODELS)
def test_ten_steps_and_the_export(name, machine, tmp_path):
    folder = families.save_language_model(tmp_path / "start", name)
    assert_same_run(by_nibble(TEN_STEPS, folder, machine), by_judge(TEN_STEPS, folder), folder)
    export, text = tmp_path / "run/model", gpt2.save_text(tmp_path, 300)
    theirs = gpt2.loss(gpt2.load(export), gpt2.TEXT[:300], 64)
    assert abs(nibble.loss(export, text) - theirs) <= gpt2.SAME_LOSS


def test_recomputing_and_accumulating(tmp_path):
    folder = families.save_language_model(tmp_path / "start", "llama3")
    recipe = replace(TEN_STEPS, batch_size=1, grad_accum=2, freeze=("*.k_proj.*", "*.gate_proj.*"))
    assert_same_run(by_nibble(recipe, folder, recompute=True), by_judge(recipe, folder), folder)


@pytest.mark.parametrize("name", ["llama", "llama3"])
def test_every_position_matches(name, tmp_path):
    """A wrong rotary layout shows only further on, so each position is scored by itself."""
    folder = families.save_language_model(tmp_path / "model", name, gpt2.SHARP)
    ids, data = list(gpt2.TEXT[:65]), tmp_path / "one.jsonl"
    logits = gpt2.load(folder)(torch.tensor([ids[:-1]])).logits[0]
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")
    for position, theirs in enumerate(losses.tolist(), 1):
        labels = [token if i == position else -100 for i, token in enumerate(ids)]
        data.write_text(json.dumps({"input_ids": ids, "labels": labels}))
        assert abs(nibble.loss(folder, data, threads=1) - theirs) <= gpt2.SAME_LOSS, position


OLD_ROPE = {k: v for k, v in families.LLAMA3_ROPE.items() if k != "rope_theta"}
ROPES = {
    "theta at the top": {"rope_theta": 100.0},
    "theta inside": {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}},
    "llama3, the old way": {"rope_theta": 100.0, "rope_scaling": OLD_ROPE},
    "an empty scaling": {"rope_scaling": {}, "rope_parameters": {"rope_theta": 100.0}},
    "the context at the top": {"rope_scaling": OLD_ROPE, "original_max_position_embeddings": 16},
    "linear": {"rope_scaling": {"type": "linear", "factor": 4.0}},
}


@pytest.mark.parametrize("rope", ROPES)
def test_each_way_to_describe_the_rotation(rope, tmp_path):
    folder = families.save_language_model(tmp_path / "model", "llama", gpt2.SHARP)
    text, plain = gpt2.save_text(tmp_path, 300), gpt2.loss(gpt2.load(folder), gpt2.TEXT[:300], 64)
    change_config(folder, **{"rope_parameters": "gone"} | ROPES[rope])
    theirs = gpt2.loss(gpt2.load(folder), gpt2.TEXT[:300], 64)
    assert abs(theirs - plain) > 100 * gpt2.SAME_LOSS
    assert abs(nibble.loss(folder, text) - theirs) <= gpt2.SAME_LOSS
    nibble.train(tmp_path / "run", model=folder, data=text, steps=1, lr=0, batch_size=1)
    assert gpt2.loss(gpt2.load(tmp_path / "run/model"), gpt2.TEXT[:300], 64) == theirs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_shards_in_any_dtype(dtype, tmp_path):
    folder = families.save_language_model(
        tmp_path / "model", "qwen2", gpt2.SHARP, dtype=dtype, max_shard_size="40KB"
    )
    assert len(list(folder.glob("*.safetensors"))) > 2
    theirs = gpt2.loss(gpt2.load(folder), gpt2.TEXT[:300], 64)
    assert abs(nibble.loss(folder, gpt2.save_text(tmp_path, 300)) - theirs) <= gpt2.SAME_LOSS


@pytest.mark.parametrize("machine", nibble.machines()[-2:])
def test_greedy_text(machine, tmp_path):
    folder = families.save_language_model(tmp_path / "model", "llama3", gpt2.SHARP)
    prompt = torch.tensor([list(b"Once upon")])
    theirs = gpt2.load(folder).generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=40, do_sample=False
    )
    ours = nibble.sample(folder, machine, prompt="Once upon", tokens=40, temperature=0)
    assert ours == bytes(theirs[0].tolist()).rstrip(b"\0")


def test_a_preset_exports_a_folder_that_opens_by_itself(tmp_path):
    text = gpt2.save_text(tmp_path, 600)
    nibble.train(tmp_path / "run", model="llama-tiny", data=text, steps=3, batch_size=1, width=48)
    export = tmp_path / "run/model"
    ids = AutoTokenizer.from_pretrained(export)(text.read_text())["input_ids"]
    assert abs(nibble.loss(export, text) - gpt2.loss(gpt2.load(export), ids, 128)) <= gpt2.SAME_LOSS
