"""Text through whole commands: transformers must see the same ids and write the same text."""

import json
from pathlib import Path

import nibble
import numpy as np
import pytest
import torch
from pipelines import PROSE, pipelines, random_texts
from test_tokenizers import GPT2, downloaded
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer

SMALL = {"layers": 1, "width": 64, "heads": 2, "seq_len": 32, "batch_size": 4, "threads": 1}


def written(path: Path, text: str) -> Path:
    path.write_bytes(text.encode())
    return path


def tokenize(model: Path, data: Path, **options: object) -> list[int]:
    out = data.with_suffix(".bin")
    out.unlink(missing_ok=True)
    nibble.run("tokenize", *nibble.flags(model=model, data=data, out=out, **options))
    width = (out.stat().st_size - 1024) // int(np.fromfile(out, dtype="<i4", count=3)[2])
    return np.fromfile(out, dtype=f"<u{width}", offset=1024).tolist()


def greedy(folder: Path, prompt: str, count: int) -> str:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(**inputs, max_new_tokens=count, do_sample=False)[0]
    return tokenizer.decode(ids, skip_special_tokens=True)


def test_gpt2_writes_the_same_text() -> None:
    downloaded(GPT2, "config.json")
    downloaded(GPT2, "model.safetensors")
    folder, prompt = downloaded(GPT2).parent, "Tokyo (Japanese: 東京, 東"
    ours = nibble.sample(folder, prompt=prompt, tokens=20, temperature=0, seq_len=64)
    assert ours.decode() == greedy(folder, prompt, 20)


@pytest.mark.parametrize("name", ["llama2", "llama3", "qwen2"])
def test_a_borrowed_tokenizer_goes_with_the_model(name: str, tmp_path: Path) -> None:
    rules = written(tmp_path / "rules.json", json.dumps(pipelines()[name]))
    data, model = written(tmp_path / "a.txt", PROSE * 3), tmp_path / "run/model"
    options = SMALL | {"steps": 40, "lr": 0.01}
    nibble.train(tmp_path / "run", model="llama-tiny", tokenizer=rules, data=data, **options)

    theirs = AutoTokenizer.from_pretrained(model)
    ids = Tokenizer.from_file(str(rules)).encode(PROSE * 3).ids
    assert theirs(PROSE * 3).input_ids == ids
    assert tokenize(model, data)[: len(ids)] == ids
    config = json.loads((model / "config.json").read_text())
    assert (config["vocab_size"], config["eos_token_id"]) == (len(theirs), theirs.eos_token_id)
    ours = nibble.sample(model, prompt="It was late,", tokens=12, temperature=0)
    assert ours.decode() == greedy(model, "It was late,", 12)


def test_a_learnt_tokenizer(tmp_path: Path) -> None:
    text = (nibble.SOURCE / "docs/tokenizers.md").read_text() + PROSE
    data, model = written(tmp_path / "a.txt", text), tmp_path / "run/model"
    nibble.train(tmp_path / "run", model="llama-tiny", vocab_size=700, data=data, steps=1, **SMALL)

    theirs = AutoTokenizer.from_pretrained(model)
    assert (len(theirs), theirs.eos_token_id) == (700, 256)
    other = text + "".join(random_texts(2, 200)).replace("\0", "")
    ids = theirs(other).input_ids
    assert tokenize(model, written(tmp_path / "b.txt", other))[: len(ids)] == ids
    assert theirs.decode(ids) == other

    # Their trainer differs only in which of equally common pairs it takes first.
    rival = Tokenizer(models.BPE())
    rival.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=699, initial_alphabet=alphabet, show_progress=False)
    rival.train_from_iterator([text], trainer)
    assert len(theirs(text).input_ids) == pytest.approx(len(rival.encode(text).ids), rel=0.01)
