"""A model's whole folder gives the ids and the special tokens that transformers takes from it."""

import json
from pathlib import Path

import nibble
import pytest
import torch
from huggingface_hub import snapshot_download
from pipelines import PROSE, Json, added, pipelines, random_texts
from test_text_models import SMALL, tokenize, written
from test_tokenizers import GPT2, downloaded
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.trainer_utils import align_special_tokens

# It starts with a space and ends with a letter, so that nibble neither adds nor drops a token.
TEXT = (
    " a<s>b <new> c<old>  [L] <|endoftext|> d</s>e<img>  12 <pad><eos> <bos>"
    + "".join(random_texts(3, 150))
    + "z"
)
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
GENERAL = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
GEMMA = {"tokenizer_class": "GemmaTokenizer"}


def listed(**flags: bool) -> Json:
    tokens = {"3011": "<old>", "3010": "<new>", "1": "<s>"}
    entries = {i: added(text, **flags) for i, text in tokens.items()}
    return {"added_tokens_decoder": {i: without_id(entry) for i, entry in entries.items()}}


def without_id(entry: Json) -> Json:
    return {key: value for key, value in entry.items() if key != "id"}


def put_folder(folder: Path, kind: str, pipeline: str, **files: Json) -> Path:
    shape = {"vocab_size": 3100, "num_key_value_heads": 2, "intermediate_size": 16} | TINY
    config = AutoConfig.for_model(kind, **shape, bos_token_id=None, eos_token_id=2)
    config.pad_token_id = None
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    Tokenizer.from_str(json.dumps(pipelines()[pipeline])).save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        path = folder / f"{name}.json"
        own = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(own | content))
    return folder


def expect_same_ids(folder: Path, scratch: Path) -> None:
    wanted = AutoTokenizer.from_pretrained(folder)
    ids = wanted(TEXT).input_ids
    closes = ids[-1] in wanted.all_special_ids
    assert tokenize(folder, written(scratch / "a.txt", TEXT)) == ids[: len(ids) - closes]


SETTINGS: dict[str, tuple[str, str, Json]] = {
    "listed": ("llama", "gpt2", GENERAL | listed(lstrip=True)),
    "listed-by-a-class": ("gpt2", "gpt2", listed(rstrip=True, normalized=True)),
    "roles": ("llama", "gpt2", GENERAL | {"pad_token": "<new>", "bos_token": "<old>"}),
    "own-roles": ("llama", "gpt2", {"image_token": "<img>", "mask_token": "the"}),
    "additional": ("llama", "gpt2", {"additional_special_tokens": ["<old>", "<new>"]}),
    "named-extras": ("llama", "gpt2", {"extra_special_tokens": {"a_token": "<new>"}}),
    "split": ("llama", "gpt2", {"split_special_tokens": True} | listed()),
    "no-longest": ("llama", "gpt2", {"model_max_length": int(1e30), "pad_token": "<new>"}),
    "add-bos": ("llama", "gpt2", {"bos_token": "<s>", "add_bos_token": True}),
    "add-no-bos": ("llama", "llama2", LLAMA | {"add_bos_token": False, "add_eos_token": True}),
    "general-prefix": ("llama", "gpt2", GENERAL | {"add_prefix_space": True}),
    "gpt2-prefix": ("gpt2", "gpt2", {"add_prefix_space": True}),
    "gpt2-no-prefix": ("gpt2", "prefix-space", {}),
    "smollm2": ("llama", "smollm2", {"tokenizer_class": "GPT2Tokenizer"}),
    "neox": ("llama", "llama3", {"tokenizer_class": "GPTNeoXTokenizer"}),
    "roberta": ("llama", "gpt2", {"tokenizer_class": "RobertaTokenizer"}),
    "llama": ("llama", "llama2", LLAMA),
    "llama-legacy": ("llama", "llama2-metaspace", LLAMA | {"legacy": True}),
    "llama-no-prefix": ("llama", "llama2", LLAMA | {"add_prefix_space": False}),
    "code-llama": ("llama", "llama2", {"tokenizer_class": "CodeLlamaTokenizer", "legacy": True}),
    "qwen2": ("qwen2", "llama3", GENERAL | listed(lstrip=True) | {"pad_token": "<new>"}),
    "qwen3": ("qwen3", "llama3", {}),
    "qwen3-general": ("qwen3", "llama3", GENERAL),
    "mistral": ("mistral", "llama2-metaspace", LLAMA | {"legacy": True}),
    "mistral-prepend": ("mistral", "llama2", LLAMA | {"legacy": False, "add_prefix_space": False}),
    "mistral-nemo": ("mistral", "tekken", GENERAL | listed()),
    "gemma3": ("gemma3_text", "gemma", GEMMA | {"extra_special_tokens": {"boi_token": "<img>"}}),
    "gemma3-no-class": ("gemma3_text", "llama2", {}),
    "gemma-unknown": ("llama", "some-fall-back", GEMMA | {"unk_token": "</s>"}),
    "smollm3": ("smollm3", "llama3", GENERAL | {"bos_token": None}),
    "olmo2": ("olmo2", "inverted", {"tokenizer_class": "GPT2Tokenizer"}),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings(name: str, tmp_path: Path) -> None:
    kind, pipeline, settings = SETTINGS[name]
    expect_same_ids(put_folder(tmp_path / "m", kind, pipeline, tokenizer_config=settings), tmp_path)


@pytest.mark.parametrize("settings", [{}, listed()])
def test_older_files_count_unless_the_tokens_are_listed(settings: Json, tmp_path: Path) -> None:
    roles = {"pad_token": without_id(added("<img>", rstrip=True))}
    folder = put_folder(
        tmp_path / "m",
        "llama",
        "gpt2",
        tokenizer_config=settings,
        added_tokens={"<old>": 3003, "<new>": 3002},
        special_tokens_map=roles | {"additional_special_tokens": ["[L]"]},
    )
    expect_same_ids(folder, tmp_path)


@pytest.mark.parametrize(
    "name", [GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"]
)
def test_published(name: str, tmp_path: Path) -> None:
    downloaded(name)
    expect_same_ids(
        Path(snapshot_download(name, allow_patterns="*.json", ignore_patterns="*/*")), tmp_path
    )


@pytest.mark.parametrize("source", ["bytes", "learnt", "borrowed"])
@pytest.mark.parametrize("kind", ["qwen2", "qwen3", "mistral", "gemma3_text"])
def test_a_model_with_another_tokenizer(kind: str, source: str, tmp_path: Path) -> None:
    model, data = put_folder(tmp_path / "m", kind, "qwen2"), written(tmp_path / "b.txt", PROSE)
    other = put_folder(tmp_path / "other", "llama", "llama3")
    choices: dict[str, Json] = {
        "bytes": {"tokenizer": "bytes"},
        "learnt": {"vocab_size": 300},
        "borrowed": {"tokenizer": other},
    }
    options = choices[source] | {"from_scratch": True}
    nibble.train(
        tmp_path / "run", model=model, data=data, steps=1, seq_len=8, batch_size=1, **options
    )
    export = tmp_path / "run/model"
    expect_same_ids(export, tmp_path)
    by_file = Tokenizer.from_file(str(export / "tokenizer.json")).encode(TEXT).ids
    assert tokenize(export, tmp_path / "a.txt") == by_file


def test_a_borrowed_tokenizer_keeps_the_class_that_its_model_forces(tmp_path: Path) -> None:
    named = {"tokenizer_class": "GPT2Tokenizer"}
    owner = put_folder(tmp_path / "m", "olmo2", "inverted", tokenizer_config=named)
    data, export = written(tmp_path / "b.txt", PROSE), tmp_path / "run/model"
    nibble.train(
        tmp_path / "run",
        model="llama-tiny",
        tokenizer=owner,
        data=data,
        steps=1,
        seq_len=8,
        batch_size=1,
    )
    expect_same_ids(export, tmp_path)
    assert tokenize(export, data) == AutoTokenizer.from_pretrained(owner)(PROSE).input_ids


def test_a_class_that_does_not_suit_is_renamed(tmp_path: Path) -> None:
    settings = LLAMA | {"model_max_length": int(1e30)}
    model = put_folder(tmp_path / "m", "llama", "llama3", tokenizer_config=settings)
    data = written(tmp_path / "b.txt", PROSE)
    nibble.train(tmp_path / "run", model=model, data=data, steps=1, seq_len=8, batch_size=1)
    expect_same_ids(tmp_path / "run/model", tmp_path)
    assert (
        tokenize(model, data)
        == Tokenizer.from_file(str(model / "tokenizer.json")).encode(PROSE).ids
    )


def test_the_export_has_the_tokens_that_trainer_aligns(tmp_path: Path) -> None:
    roles = {"bos_token": "<s>", "eos_token": "<|im_start|>", "pad_token": "<|endoftext|>"}
    generation = {"eos_token_id": [2, 7]}
    folder = put_folder(
        tmp_path / "m", "llama", "llama3", tokenizer_config=roles, generation_config=generation
    )
    data = written(tmp_path / "b.txt", PROSE)
    nibble.train(tmp_path / "run", model=folder, data=data, steps=1, seq_len=8, batch_size=1)
    model = AutoModelForCausalLM.from_pretrained(folder)
    align_special_tokens(model, AutoTokenizer.from_pretrained(folder))
    for reader, wanted in [(AutoConfig, model.config), (GenerationConfig, model.generation_config)]:
        found = reader.from_pretrained(tmp_path / "run/model")
        for key in ["bos_token_id", "eos_token_id", "pad_token_id"]:
            assert getattr(found, key) == getattr(wanted, key), key


@pytest.mark.parametrize("pipeline", ["gpt2", "llama3", "llama2-metaspace", "qwen2"])
def test_each_token_with_any_of_the_answer_is_scored(pipeline: str, tmp_path: Path) -> None:
    """The prose is cut at every third character, and Hugging Face's offsets say what is scored."""
    folder, judge = (
        put_folder(tmp_path / "m", "llama", pipeline),
        Tokenizer.from_str(json.dumps(pipelines()[pipeline])),
    )
    judge.post_processor = None  # which would trim the spaces off the offsets
    text = PROSE[: PROSE.index("\r")]
    cuts, ends = range(12, len(text), 3), [end for _, end in judge.encode(text).offsets]
    rows = [json.dumps({"prompt": text[:cut], "completion": text[cut:]}) for cut in cuts]
    data = written(tmp_path / "a.jsonl", "\n".join(rows))
    done = nibble.run("eval", *nibble.flags(model=folder, data=data, seq_len=256, json=True))
    assert json.loads(done.stdout)["tokens"] == sum(
        1 + sum(end > cut for end in ends) for cut in cuts
    )


@pytest.mark.parametrize("preset", ["gpt2-tiny", "llama-tiny"])
def test_a_stable_embedding(preset: str, tmp_path: Path) -> None:
    data = tmp_path / "a.txt"
    data.write_bytes(PROSE.encode()[: 8 * 32 + 1])
    options = SMALL | {"steps": 20, "lr": 0.01, "stable_embedding": True}
    nibble.train(tmp_path / "run", model=preset, data=data, **options)
    model, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "run/model", output_loading_info=True
    )
    assert not any(report.values())
    ids = torch.tensor(list(data.read_bytes()))
    logits = model(ids[:-1].view(-1, 32)).logits.flatten(0, 1)
    wanted = torch.nn.functional.cross_entropy(logits, ids[1:]).item()
    checkpoint = max((tmp_path / "run/checkpoints").iterdir())
    # Sums of up to 256 fp32 terms, whose rounding errors add up like a random walk, on both sides.
    assert nibble.loss(checkpoint, data, seq_len=32) == pytest.approx(wanted, rel=2 * 16 * 2**-24)
