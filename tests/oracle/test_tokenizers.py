"""Token ids must be exactly those of Hugging Face's tokenizers."""

import json
import os
import unicodedata
from pathlib import Path
from typing import Any

import nibble
import pytest
from huggingface_hub import hf_hub_download
from pipelines import AWKWARD, PROSE, pipelines, random_texts
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

GPT2 = "openai-community/gpt2"
TEXTS = ["", PROSE, *AWKWARD, *PROSE.splitlines(), *random_texts(1, 1000)]


def encode(tokenizer: Path, texts: list[str], folder: Path) -> list[dict[str, Any]]:
    (folder / "texts.json").write_text(json.dumps({"texts": texts}))
    done = nibble.run(str(tokenizer), str(folder / "texts.json"), program="tests/encode-texts")
    return [json.loads(line) for line in done.stdout.splitlines()]


def compare(path: Path, texts: list[str], folder: Path) -> list[dict[str, Any]]:
    found = encode(path, texts, folder)
    wanted = Tokenizer.from_file(str(path)).encode_batch_fast(texts)
    for text, ours, theirs in zip(texts, found, wanted, strict=True):
        assert ours["whole"] == theirs.ids, ascii(text)
        assert ours["pieces"] == theirs.ids, ascii(text)
    return found


def compare_decoding(path: Path, found: list[dict[str, Any]]) -> None:
    judge = Tokenizer.from_file(str(path))
    for ours in found:
        wanted = judge.decode(ours["whole"], skip_special_tokens=False)
        assert bytes.fromhex(ours["decoded"]).decode() == wanted


def saved(name: str, folder: Path) -> Path:
    (folder / "tokenizer.json").write_text(json.dumps(pipelines()[name]))
    return folder / "tokenizer.json"


def downloaded(name: str, file: str = "tokenizer.json") -> Path:
    try:
        return Path(hf_hub_download(name, file))
    except OSError as error:
        if os.environ.get("CI") == "true" and name == GPT2:
            raise
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.mark.parametrize("name", pipelines())
def test_pipeline(name: str, tmp_path: Path) -> None:
    path = saved(name, tmp_path)
    found = compare(path, TEXTS, tmp_path)
    assert (found[1]["cuts"] > 0) == (name != "own-pattern")
    if not name.startswith("added"):  # Hugging Face garbles the é of an added token
        compare_decoding(path, found)


@pytest.mark.parametrize(
    "name", [GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base"]
)
def test_published(name: str, tmp_path: Path) -> None:
    found = compare(downloaded(name), TEXTS, tmp_path)
    assert found[1]["cuts"] > len(PROSE.split()) / 2
    if "SmolLM2" not in name:  # it lacks some bytes, and so decodes to broken characters
        compare_decoding(downloaded(name), found)


@pytest.mark.parametrize("name", ["smollm2", "qwen2", "tekken"])
def test_recent_characters(name: str, tmp_path: Path) -> None:
    """Where versions of Unicode differ: the marks, and all that Unicode 3.2 did not have."""
    old = unicodedata.ucd_3_2_0
    points = [*range(0xD800), *range(0xF900, 0x1FC00), *range(0x2B700, 0x33500, 61)]
    recent = [
        c for c in map(chr, points) if old.category(c) in ("Cn", "Mn") or old.decomposition(c)
    ]
    # "'s" is a word after a letter or a number, and U+0334 moves before any other mark.
    texts = [
        "".join(f" {c}'s{c}\u0334" for c in recent[i : i + 50]) for i in range(0, len(recent), 50)
    ]
    compare(saved(name, tmp_path), texts, tmp_path)


def test_the_case_of_recent_letters(tmp_path: Path) -> None:
    """Tekken ends a word between a small letter and a capital. The merges show where words end."""
    points = [*range(0x800, 0xD800), *range(0x10000, 0x1F000), *range(0x2B700, 0x33500, 61)]
    recent = [c for c in map(chr, points) if unicodedata.ucd_3_2_0.category(c) == "Cn"]
    alphabet = sorted(ByteLevel.alphabet())
    merges = [[a, b] for a in "aA" for b in alphabet] + [[a, b] for a in alphabet for b in "bB"]
    vocab = {t: i for i, t in enumerate(dict.fromkeys(alphabet + [a + b for a, b in merges]))}
    rules = pipelines()["tekken"] | {"model": {"type": "BPE", "vocab": vocab, "merges": merges}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(rules))
    texts = [
        "".join(f" a{c}B A{c}B" for c in recent[i : i + 50]) for i in range(0, len(recent), 50)
    ]
    compare(tmp_path / "tokenizer.json", texts, tmp_path)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama2", "tekken", "gemma"])
def test_long_words(name: str, tmp_path: Path) -> None:
    texts = ["a" * 30000, "themiller" * 4000, " " * 30000 + "x", "已经数过" * 5000, "A" * 30000]
    compare(saved(name, tmp_path), texts, tmp_path)
