"""Files give the ids that Hugging Face's tokenizers do, and answers score as in transformers."""

import gzip
import json
import struct
from pathlib import Path
from typing import Any

import gpt2
import nibble
import pytest
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

END, BEGIN = 0, 1
TEXT = gpt2.TEXT.decode().replace("\n", "\r\n", 200).replace("(zero)", "日本語  😀\n\n\t")


def save_model(folder: Path, like_llama: bool) -> Tokenizer:
    """With GPT-2's kind of tokenizer, or with Llama 2's: a BOS, a leading space, byte fallback."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=like_llama))
    special, alphabet = ["</s>", "<s>"], pre_tokenizers.ByteLevel.alphabet()
    if like_llama:
        special, alphabet = special + [f"<0x{byte:02X}>" for byte in range(256)], []
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    learner = trainers.BpeTrainer(
        vocab_size=450, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([gpt2.TEXT.decode()], learner)
    if like_llama:
        rules = json.loads(tokenizer.to_str())
        rules["pre_tokenizer"] = None
        rules["added_tokens"] = rules["added_tokens"][:2]
        tokenizer = Tokenizer.from_str(json.dumps(rules))
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(spaces)
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", BEGIN)]
        )
    gpt2.save_random(folder, gpt2.TIED | {"vocab_size": 450}, gpt2.SHARP)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def save_records(path: Path, records: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("like_llama", [False, True])
def test_files_give_the_ids_of_their_text(tmp_path: Path, like_llama: bool) -> None:
    tokenizer = save_model(tmp_path / "model", like_llama)
    long, lines = TEXT * 12, TEXT.splitlines(keepends=True)[:300]  # `long` is cut several times
    data = tmp_path / "data"
    data.mkdir()
    (data / "1.txt").write_bytes(long.encode("utf-8-sig"))
    (data / "2.txt.gz").write_bytes(gzip.compress(long.encode("utf-16")))
    save_records(data / "3.jsonl", [{"text": line} for line in lines])
    out = tmp_path / "tokens.bin"
    nibble.run("tokenize", *nibble.flags(model=tmp_path / "model", data=data, out=out, threads=3))
    documents = tokenizer.encode_batch([long, long, *lines])
    wanted = [token for document in documents for token in [END, *document.ids]][1:]
    written = out.read_bytes()
    assert written[:16] == struct.pack("<3i", 20240520, 1, len(wanted)) + b"nibl"
    assert written[20:] == bytes(1004) + struct.pack(f"<{len(wanted)}H", *wanted)  # past a checksum


@pytest.mark.parametrize("as_ids", [False, True])
def test_answers_score_as_in_transformers(tmp_path: Path, as_ids: bool) -> None:
    """Among the samples are some that are cut, and some whose answer is cut off altogether."""
    folder, length = tmp_path / "model", 16
    tokenizer = save_model(folder, like_llama=False)
    lines = TEXT.splitlines()[:24]
    pairs = [{"prompt": line[: 3 * i + 1], "completion": line[-9:]} for i, line in enumerate(lines)]
    encoded = []
    for pair in pairs:
        joined = tokenizer.encode(pair["prompt"] + pair["completion"])
        prompt = sum(end <= len(pair["prompt"]) for _, end in joined.offsets)
        labels = [-100] * prompt + joined.ids[prompt:] + [END]
        encoded.append({"input_ids": [*joined.ids, END], "labels": labels})

    def padded(field: str, filler: int) -> torch.Tensor:
        return torch.tensor([(row[field] + [filler] * length)[: length + 1] for row in encoded])

    labels = padded("labels", -100)
    assert (labels[:, -1] >= 0).any() and (labels < 0).all(dim=1).any()
    model = gpt2.load(folder)
    loss = model(padded("input_ids", 0), labels=labels).loss
    loss.backward()
    norm = torch.cat([p.grad.flatten() for p in model.parameters()]).double().norm().item()

    data = save_records(tmp_path / "data.jsonl", [*encoded] if as_ids else [*pairs])
    options = {"model": folder, "data": data, "seq_len": length, "batch_size": 3}
    score = json.loads(nibble.run("eval", *nibble.flags(json=True, **options)).stdout)
    assert score["tokens"] == (labels[:, 1:] >= 0).sum()
    assert score["loss"] == pytest.approx(loss.item(), abs=gpt2.SAME_LOSS)
    [step] = nibble.train(tmp_path / "run", None, steps=1, grad_accum=8, matmul="float", **options)
    assert step["loss"] == pytest.approx(loss.item(), abs=gpt2.SAME_LOSS)
    # SAME_LOSS is for a loss of 6. A gradient passes through the same sums twice: there and back.
    assert step["grad_norm"] == pytest.approx(norm, rel=2 * gpt2.SAME_LOSS / 6)
