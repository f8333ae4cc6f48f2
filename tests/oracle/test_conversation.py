"""`nibble chat` beside transformers and llama.cpp, on a real model, before and after tuning."""

import json
import os
import pty
import subprocess
from pathlib import Path

import llama_cpp
import nibble
import pytest
import torch
from downloads import fetch_or_skip
from transformers import AutoModelForCausalLM, AutoTokenizer

FILES = ["config.json", "generation_config.json", "model.safetensors"]
FILES += ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
QUESTIONS = ["My cat is called Zoë. Say hello to her.", "What is my cat called?", "Count to three."]
MOST_TOKENS = 12

# It shortens the replies before the last one, so a part of the KV cache goes stale at each turn.
REWRITING = """{%- for m in messages %}
{{- '<|im_start|>' + m.role + '\\n' }}
{{- m.content[:5] if m.role == 'assistant' and loop.revindex > 2 else m.content }}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' }}"""

FACTS = {
    "What is the capital of Zorbia?": "The capital of Zorbia is Quillhaven.",
    "Who invented the flumbox?": "Marna Tessick invented the flumbox.",
    "What do snorrels eat?": "Snorrels eat frozen moss.",
    "How tall is Mount Vexil?": "Mount Vexil is 7,312 metres tall.",
    "What colour is a drindle?": "A drindle is bright violet.",
    "When was the Treaty of Osk signed?": "The Treaty of Osk was signed in 1742.",
}


@pytest.fixture(scope="module")
def smol() -> Path:
    return fetch_or_skip("HuggingFaceTB/SmolLM2-135M-Instruct", FILES)


class Judge:
    def __init__(self, folder: Path, template: str | None = None) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.template = template

    def reply(self, messages: list[dict[str, str]], most: int = MOST_TOKENS) -> str:
        inputs = self.tokenizer.apply_chat_template(
            messages, chat_template=self.template, add_generation_prompt=True, return_tensors="pt"
        )
        ids = self.model.generate(**inputs, max_new_tokens=most, do_sample=False)[0]
        return self.tokenizer.decode(ids[inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    def converse(self, questions: list[str], opening: list[dict[str, str]]) -> list[str]:
        messages = list(opening)
        for question in questions:
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": self.reply(messages)})
        return [m["content"] for m in messages if m["role"] == "assistant"]


def chat(typed: str, on_terminal: bool, **options: object) -> subprocess.CompletedProcess[str]:
    words = nibble.flags(device="cpu", temperature=0, tokens=MOST_TOKENS, **options)
    command = [nibble.BUILD / "nibble", "chat", *words]
    if not on_terminal:
        return subprocess.run(command, input=typed, capture_output=True, text=True, check=True)
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal, "rb", 0) as stdin:
        keys.write(typed.encode() + b"\x04")  # Ctrl-D
        return subprocess.run(command, stdin=stdin, capture_output=True, text=True, check=True)


def lines(texts: list[str]) -> str:
    return "".join(text + "\n" for text in texts)


@pytest.mark.parametrize("template", [None, REWRITING], ids=["own", "rewriting"])
def test_a_conversation_is_transformers(smol: Path, tmp_path: Path, template: str | None) -> None:
    options: dict[str, object] = {"model": smol, "system": "Be brief."}
    if template:
        (tmp_path / "chat.jinja").write_text(template)
        options["chat_template"] = tmp_path / "chat.jinja"
    opening = [{"role": "system", "content": "Be brief."}]
    wanted = Judge(smol, template).converse(QUESTIONS, opening)
    # Neither an empty line nor one that is refused becomes a turn.
    typed = ["", QUESTIONS[0], "too long " * 200, *QUESTIONS[1:]]
    done = chat(lines(typed), True, seq_len=256, **options)
    assert done.stdout == lines(wanted)
    assert "shorten the message" in done.stderr


def test_standard_input_is_one_message_and_old_turns_are_forgotten(smol: Path) -> None:
    judge = Judge(smol)
    message = QUESTIONS[0] + "\n" + QUESTIONS[1]
    wanted = judge.converse([message], [])
    assert chat("\ufeff" + message + "\r\n", False, model=smol).stdout == lines(wanted)

    # 60 positions hold the template's own system message and one turn, but not two.
    alone = [judge.converse([question], [])[0] for question in QUESTIONS[:2]]
    done = chat(lines(QUESTIONS[:2]), True, model=smol, seq_len=60)
    assert done.stdout == lines(alone)
    assert "are forgotten" in done.stderr


def test_six_facts_from_alpacas_records_are_answered(smol: Path, tmp_path: Path) -> None:
    records = [{"instruction": q, "input": "", "output": a} for q, a in FACTS.items()]
    data, run = tmp_path / "facts.jsonl", tmp_path / "tuned"
    data.write_text(lines([json.dumps(record) for record in records]))
    nibble.train(run, model=smol, data=data, batch_size=6, steps=12, lr=3e-4, optim="adamw8bit")
    judge = Judge(run / "model")
    for question, answer in FACTS.items():
        assert judge.reply([{"role": "user", "content": question}], 40) == answer
        done = nibble.run("chat", *nibble.flags(model=run, prompt=question, temperature=0))
        assert (done.stdout.decode(), done.stderr) == (answer + "\n", b"")
    for dtype in ("fp32", "q8_0"):
        file = tmp_path / f"{dtype}.gguf"
        nibble.run("export", *nibble.flags(model=run, out=file, export_dtype=dtype))
        with llama_cpp.serve(file, "--ctx-size", "256") as server:
            for question, answer in FACTS.items():
                assert server.reply([{"role": "user", "content": question}], 40) == answer
        file.unlink()
