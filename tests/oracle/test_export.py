"""What nibble saves, opened in transformers with no other file."""

import json
from pathlib import Path

import gpt2
import nibble
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
SIZE = 1000
RUN = {"steps": 4, "batch_size": 4, "seq_len": 32, "lr": 3e-3}


def assert_same_loss(folder: Path, data: Path) -> None:
    theirs = gpt2.loss(gpt2.load(folder), data.read_bytes(), 32)
    assert nibble.loss(folder, data, seq_len=32) == pytest.approx(theirs, abs=gpt2.SAME_LOSS)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", gpt2.SHAPES)
def test_exported_folder(shape: str, dtype: str, tmp_path: Path) -> None:
    start = gpt2.save_random(tmp_path / "start", gpt2.SHAPES[shape], gpt2.SHARP)
    data, run = gpt2.save_text(tmp_path, SIZE), tmp_path / "run"
    nibble.train(run, None, model=start, data=data, tokenizer="bytes", export_dtype=dtype, **RUN)
    assert_same_loss(run / "model", data)

    model = gpt2.load(run / "model", "auto")
    assert model.dtype == DTYPES[dtype]
    assert gpt2.SHAPES[shape].items() <= model.config.to_dict().items()
    assert (model.lm_head.weight is model.transformer.wte.weight) == (shape != "untied")
    trained = load_file(run / "checkpoints/step-4/model.safetensors")
    assert trained.keys() == dict(model.named_parameters()).keys()
    for name, p in model.named_parameters():
        assert p.equal(trained[name].to(DTYPES[dtype])), name


@pytest.mark.parametrize("precision", ["fp32", "bf16-true"])
@pytest.mark.parametrize("part", ["model", "checkpoints/step-4"])
def test_run_from_a_preset(part: str, precision: str, tmp_path: Path) -> None:
    data, run = gpt2.save_text(tmp_path, SIZE), tmp_path / "run"
    options = {"model": "gpt2-tiny", "optim": "adamw8bit", "precision": precision}
    nibble.train(run, None, data=data, **options, **RUN)
    assert_same_loss(run / part, data)
    assert gpt2.load(run / part, "auto").dtype == DTYPES[precision.removesuffix("-true")]
    assert AutoTokenizer.from_pretrained(run / part)("nibble").input_ids == list(b"nibble")


def test_byte_tokenizer(tmp_path: Path) -> None:
    nibble.train(
        tmp_path / "run", None, model="gpt2-tiny", data=gpt2.save_text(tmp_path, SIZE), **RUN
    )
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run/model")
    assert len(tokenizer) == 256
    # Stated in the file, since the default of transformers 4 includes token_type_ids.
    assert tokenizer.init_kwargs["model_input_names"] == ["input_ids", "attention_mask"]
    every_byte = "".join(map(chr, [*range(0x801), *range(0x1000, 0x110000, 0x1000)]))
    assert len(set(every_byte.encode())) == 256 - 13  # UTF-8 never uses C0, C1 or F5 to FF
    for text in [every_byte, "  don 't tidy this , or <|endoftext|> .\r\n\n ", gpt2.TEXT.decode()]:
        ids = tokenizer(text).input_ids
        assert ids == list(text.encode())
        assert tokenizer.decode(ids) == text


def test_other_settings_are_passed_on(tmp_path: Path) -> None:
    settings = {"resid_pdrop": 0.25, "pad_token_id": 7, "eos_token_id": [3, 4], "note": "déjà"}
    start = gpt2.save_random(tmp_path / "start", gpt2.TIED | settings)
    generation = json.loads((start / "generation_config.json").read_text()) | {"max_length": 17}
    (start / "generation_config.json").write_text(json.dumps(generation))
    nibble.train(tmp_path / "run", None, model=start, data=gpt2.save_text(tmp_path, SIZE), **RUN)
    model = gpt2.load(tmp_path / "run/model")
    assert {key: getattr(model.config, key) for key in settings} == settings
    assert model.generation_config.max_length == 17
