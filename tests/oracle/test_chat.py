"""Chats: the ids are apply_chat_template's, and the loss is transformers' on assistant turns."""

import csv
import importlib.util
import itertools
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import nibble
import pyarrow.parquet
import pytest
import torch
import transformers as hf
from downloads import fetch_or_skip
from families import LLAMA, shake
from jinja2 import TemplateError
from pipelines import pipelines

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
# Slow: the real SmolLM2, and every chat under every template.
IS_THOROUGH = os.environ.get("NIBBLE_TEST_THOROUGH") == "1"
TRL = importlib.util.find_spec("trl")
assert TRL
TEMPLATES = Path(str(TRL.origin)).parent / "chat_templates"
SPECIAL = r"<\|[\w ]+\|?>|<\w+\|>|<｜[^｜]+｜>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]"  # noqa: RUF001

Record = dict[str, Any]


def says(role: str, content: str, **more: Any) -> Record:
    return {"role": role, "content": content, **more}


# Only the assistant says "Answer", and everyone else says "Given".
SYSTEM = [says("system", "Given: be brief.")]
FIRST = [says("user", "Given: café or 東京?"), says("assistant", "Answer one: café.")]
SECOND = [says("user", "Given: why?"), says("assistant", "Answer two:\n\n it is near")]
THOUGHT = [FIRST[0], says("assistant", "<think>\nhmm\n</think>\n\nAnswer one.")]
CALL = {"id": "abcdefghi", "type": "function"}
CALLS = [CALL | {"function": {"name": "Answer_sum", "arguments": {"a": 1, "b": 2.5}}}]
USE = [FIRST[0], says("assistant", "", tool_calls=CALLS)]
USE += [says("tool", "Given: 3.5", tool_call_id=CALL["id"]), FIRST[1]]
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "description": "one"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "d", "parameters": SCHEMA}}]
CHATS: dict[str, Record] = {
    "one turn": {"messages": FIRST},
    "several turns": {"messages": SYSTEM + FIRST + SECOND},
    "ends on a question": {"messages": FIRST + SECOND[:1]},
    "reasoning": {"messages": THOUGHT + SECOND},
    "tools": {"messages": SYSTEM + USE + SECOND, "tools": TOOLS},
}
# The end of a turn, and whether the template has a place for tools.
NAMED = {
    "qwen2_5": ("<|im_end|>", True),
    "qwen3": ("<|im_end|>", True),
    "llama3": ("<|eot_id|>", False),
    "llama3_1": ("<|eot_id|>", True),
    "llama3_2": ("<|eot_id|>", True),
    "gemma3": ("<end_of_turn>", False),
    "mistral": ("</s>", False),
    "mistral_medium_3_5": ("</s>", True),
    "smollm2": ("<|im_end|>", False),
}


def save_model(folder: Path, tokenizer: Any) -> Path:
    torch.manual_seed(0)
    config = LLAMA | {"vocab_size": len(tokenizer), "max_position_embeddings": 512}
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model("llama", **config))
    shake(model, 0.05).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tokenizer_of(name: str, folder: Path) -> Any:
    (folder / "rules.json").write_text(json.dumps(pipelines()[name]))
    return hf.PreTrainedTokenizerFast(tokenizer_file=str(folder / "rules.json"))


@pytest.fixture(scope="module")
def universal(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Any]:
    """A model whose tokenizer has the special tokens of every template."""
    folder = tmp_path_factory.mktemp("universal")
    tokenizer = tokenizer_of("llama3", folder)
    names = set(re.findall(SPECIAL, "".join(p.read_text() for p in TEMPLATES.glob("*.jinja"))))
    roles = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer.add_special_tokens(roles | {"extra_special_tokens": sorted(names)})
    return save_model(folder, tokenizer), tokenizer


def written(path: Path, *records: Record) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def shown(model: Path, data: Path, template: Path | None = None) -> Record | str:
    """The first sample, or the message that refuses it."""
    flags = nibble.flags(model=model, chat_template=template, show=1, json=True)
    command = [str(nibble.BUILD / "nibble"), "inspect", str(data), *flags]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return done.stderr.decode() if done.returncode else json.loads(done.stdout)["shown"][0]


def check_sample(sample: Record, chat: Record, tokenizer: Any, template: str | None) -> list[str]:
    """Returns the scored runs, having checked that they are the assistant's turns."""

    def render(messages: list[Record], **options: Any) -> Any:
        return tokenizer.apply_chat_template(
            messages, chat.get("tools"), chat_template=template, return_dict=False, **options
        )

    messages, ids = chat["messages"], sample["ids"]
    assert ids == render(messages)
    groups = itertools.groupby(range(len(ids)), sample["scored"].__getitem__)
    runs = [list(places) for is_scored, places in groups if is_scored]
    turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    texts = [tokenizer.decode(ids[run[0] : run[-1] + 1]) for run in runs]
    for run, turn, text in zip(runs, turns, texts, strict=True):
        assert ids[run[-1]] in tokenizer.all_special_ids
        assert "Answer" in text
        assert "Given" not in text
        assert messages[turn]["content"].split("</think>")[-1].strip() in text
        # A token that straddles the prompt's end takes the prompt's last white space with it.
        prompt = tokenizer.decode(render(messages[:turn], add_generation_prompt=True))
        assert tokenizer.decode(ids[: run[0]]).rstrip()[-8:] == prompt.rstrip()[-8:]
    return texts


@pytest.mark.parametrize("name", NAMED)
def test_well_known_templates(name: str, universal: tuple[Path, Any], tmp_path: Path) -> None:
    (model, tokenizer), template = universal, TEMPLATES / f"{name}.jinja"
    end, takes_tools = NAMED[name]
    for chat in CHATS.values():
        sample = shown(model, written(tmp_path / "a.jsonl", chat), template)
        if "tools" in chat and not takes_tools:
            assert re.search("line 1: .*(no place for `tools`|roles)", str(sample))
            continue
        assert isinstance(sample, dict), sample
        texts = check_sample(sample, chat, tokenizer, template.read_text())
        assert all(text.endswith(end) and text.count(end) == 1 for text in texts)


def test_every_template_is_scored_right_or_refused(
    universal: tuple[Path, Any], tmp_path: Path
) -> None:
    model, tokenizer = universal
    counts = dict.fromkeys(CHATS if IS_THOROUGH else ["several turns"], 0)
    paths = sorted(TEMPLATES.glob("*.jinja"))
    for path, kind in itertools.product(paths, counts):
        chat = CHATS[kind]
        sample = shown(model, written(tmp_path / "a.jsonl", chat), path)
        if isinstance(sample, str):
            assert "template" in sample
            continue
        try:
            check_sample(sample, chat, tokenizer, path.read_text())
        except (AssertionError, TemplateError, ValueError) as error:
            pytest.fail(f"{path.name}, {kind}: {error}")
        counts[kind] += 1
    print(f"of {len(paths)} templates, scored: {counts}")
    assert counts["several turns"] > len(paths) / 2


@pytest.mark.parametrize("name", ["llama2", "llama3", "qwen2"])
@pytest.mark.parametrize("is_alpaca", [False, True])
def test_transformers_prompts_an_export_as_it_was_trained(
    name: str, is_alpaca: bool, tmp_path: Path
) -> None:
    tokenizer = tokenizer_of(name, tmp_path)
    tokenizer.add_special_tokens({"eos_token": "<stop>"})
    model = save_model(tmp_path / "model", tokenizer)
    alpaca = {"instruction": FIRST[0]["content"], "output": FIRST[1]["content"]}
    chat = CHATS["one turn" if is_alpaca else "tools"]
    data = written(tmp_path / "a.jsonl", alpaca if is_alpaca else chat)
    sample = shown(model, data)
    assert isinstance(sample, dict), sample
    nibble.train(tmp_path / "run", model=model, data=data, steps=1, batch_size=1, seq_len=500)
    check_sample(sample, chat, hf.AutoTokenizer.from_pretrained(tmp_path / "run/model"), None)


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A small model with SmolLM2's tokenizer and template, or else SmolLM2 itself."""
    if IS_THOROUGH:
        return fetch_or_skip(SMOLLM2, [*TOKENIZER_FILES, "config.json", "model.safetensors"])
    tokenizer = hf.AutoTokenizer.from_pretrained(fetch_or_skip(SMOLLM2, TOKENIZER_FILES))
    return save_model(tmp_path_factory.mktemp("smollm2"), tokenizer)


def their_loss(model: Any, tokenizer: Any, messages: list[Record]) -> Any:
    """SmolLM2's template only appends, and ends each turn with <|im_end|> and a newline."""

    def ids_of(count: int, **options: Any) -> Any:
        return tokenizer.apply_chat_template(messages[:count], return_dict=False, **options)

    ids = torch.tensor([ids_of(len(messages))])
    labels = torch.full_like(ids, -100)
    for i, message in enumerate(messages):
        if message["role"] == "assistant":
            start, end = len(ids_of(i, add_generation_prompt=True)), len(ids_of(i + 1)) - 1
            labels[0, start:end] = ids[0, start:end]
    return model(ids, labels=labels).loss


def in_other_containers(folder: Path, record: Record) -> list[Path]:
    (folder / "a.json").write_text(json.dumps([record], indent=2))
    for name, dialect in ("a.csv", "excel"), ("a.tsv", "excel-tab"):
        with (folder / name).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, dialect).writerows([record, map(json.dumps, record.values())])
    for name, codec in ("a.jsonl.gz", "gzip"), ("a.jsonl.zst", "zstd"):
        with pyarrow.CompressedOutputStream(str(folder / name), codec) as file:
            file.write(json.dumps(record).encode())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), folder / "a.parquet")
    return sorted(folder.glob("a.*"))


def test_the_loss_is_the_same_for_each_record_and_container(smollm2: Path, tmp_path: Path) -> None:
    model = hf.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    messages = SYSTEM + FIRST
    wanted = their_loss(model, hf.AutoTokenizer.from_pretrained(smollm2), messages).item()
    system, question, answer = (message["content"] for message in messages)
    shared = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    records: list[Record] = [
        {"messages": messages},
        {"system": system, "conversations": shared},
        {"prompt": messages[:2], "completion": messages[2:]},
        {"system": system, "instruction": question, "output": answer},
        {"System": system, "Question": question, "Answer": answer},
    ]
    files = [written(tmp_path / f"{i}.jsonl", record) for i, record in enumerate(records)]
    for file in files + in_other_containers(tmp_path, records[0]):
        ours = nibble.loss(smollm2, file, precision="fp32")
        print(f"loss {ours - wanted:+.1e} from transformers'")
        assert ours == pytest.approx(wanted, abs=1e-4)


def test_ten_steps(smollm2: Path, tmp_path: Path) -> None:
    model = hf.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(smollm2)
    chats = [SYSTEM + FIRST + SECOND, SECOND, SECOND + FIRST]
    data = written(tmp_path / "a.jsonl", *({"messages": chat} for chat in chats))
    options = {"optim": "adamw", "lr": 1e-4, "beta1": 0.9, "beta2": 0.95, "eps": 1e-8}
    options |= {"weight_decay": 0, "grad_clip": 0, "warmup": 0, "schedule": "constant"}
    options |= {"precision": "fp32", "save": False, "steps": 10, "batch_size": 1}
    steps = nibble.train(tmp_path / "run", None, model=smollm2, data=data, **options)
    assert len(steps) == 10
    adam = torch.optim.Adam(model.parameters(), lr=1e-4, betas=(0.9, 0.95), eps=1e-8)
    for step, chat in zip(steps, itertools.cycle(chats)):
        loss = their_loss(model, tokenizer, chat)
        print(f"loss {step['loss'] - loss.item():+.1e} from transformers' {loss.item():.4f}")
        assert step["loss"] == pytest.approx(loss.item(), abs=1e-4)
        adam.zero_grad()
        loss.backward()
        adam.step()
