"""Real chat templates, from TRL's wheel, against the jinja2 environment of transformers."""

import importlib.util
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import nibble
from transformers.utils.chat_template_utils import _compile_jinja_template

NOW = 1_709_622_489
# These must render every chat that jinja2 renders, as it does.
REQUIRED = ["qwen2_5", "qwen3", "llama3", "llama3_1", "llama3_2", "gemma3", "mistral", "smollm2"]

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Says <how> warm it\'s in "town" & around, in °C.',
        "parameters": {
            "type": "object",
            "properties": {
                "town": {"type": "string", "description": "Its name."},
                "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
                "days": {"type": "array", "items": {"type": "integer"}, "description": "Which."},
                "near": {"type": "object", "properties": {"km": {"type": "number"}}},
            },
            "required": ["town"],
        },
    },
}
ARGUMENTS = {"town": "Köln", "days": [1, 2], "near": {"km": 2.5e-5, "sea": False, "by": None}}


def say(role: str, content: object, **more: object) -> dict[str, object]:
    return {"role": role, "content": content, **more}


def with_tools(arguments: object, calls: int) -> list[dict[str, object]]:
    ids = [f"call0000{i}" for i in range(calls)]
    function = {"name": "weather", "arguments": arguments}
    made = [{"id": i, "type": "function", "function": function} for i in ids]
    return [
        say("user", "Is it warm?"),
        say("assistant", "", tool_calls=made),
        *(say("tool", '{"degrees": 21}', name="weather", tool_call_id=i) for i in ids),
        say("assistant", "Yes."),
    ]


def variables() -> list[dict[str, Any]]:
    system = say("system", " Be brief.\n")
    turns = [say("user", "Hi"), say("assistant", "Hello.\n"), say("user", "2 + 2?")]
    turns.append(say("assistant", " 4"))
    unicode = [say("user", "\u3000Straße 你好 🙂\u00a0"), say("assistant", "\u2028é\t\\n'\"\r\n")]
    thought = [
        say("user", "Why?"),
        say("assistant", "<think>\nHm.\n</think>\n\nBecause."),
        say("user", "Sure?"),
        say("assistant", "Yes.", reasoning_content="\nI am.\n", thinking="I am."),
    ]
    parts = [
        say(role, [{"type": "text", "text": "One. "}, {"type": "text", "text": "Two."}])
        for role in ("system", "user", "assistant")
    ]
    chats: list[dict[str, Any]] = [
        {"messages": turns},
        {"messages": [system, *turns]},
        {"messages": unicode},
        {"messages": thought},
        {"messages": thought, "enable_thinking": False},
        {"messages": parts},
        {"messages": parts[1:]},
        {"messages": [turns[0], *turns]},
        {"messages": with_tools(ARGUMENTS, 1), "tools": [WEATHER]},
        {"messages": [system, *with_tools(ARGUMENTS, 2)], "tools": [WEATHER, WEATHER]},
        {"messages": with_tools(json.dumps(ARGUMENTS), 1), "tools": [WEATHER]},
    ]
    common = {"tools": None, "documents": None, "bos_token": "<s>", "eos_token": "</s>"}
    return [
        common
        | chat
        | {"messages": chat["messages"][: -1 if prompt else None]}
        | {"add_generation_prompt": prompt, "__now": NOW}
        for chat in chats
        for prompt in (False, True)
    ]


def judge(source: str, given: dict[str, Any]) -> str | None:
    """The text, or None if jinja2 raises."""
    date = datetime.fromtimestamp(NOW, UTC)
    try:
        return _compile_jinja_template(source).render(**given, strftime_now=date.strftime)
    except Exception:  # a template can raise any of Python's errors
        return None


def test_real_templates_render_as_in_transformers(tmp_path: Path) -> None:
    trl = importlib.util.find_spec("trl")
    assert trl and trl.origin
    paths = sorted(Path(trl.origin).parent.glob("chat_templates/*.jinja"))
    sources = {path.stem: path.read_text(encoding="utf-8") for path in paths}
    chats = variables()
    jobs = tmp_path / "jobs.json"
    jobs.write_text(json.dumps({"templates": list(sources.values()), "variables": chats}))
    lines = iter(nibble.run(str(jobs), program="tests/render-templates").stdout.splitlines())

    counts: dict[str, Counter[str]] = {name: Counter() for name in sources}
    for name, source in sources.items():
        for chat in chats:
            ours, theirs = json.loads(next(lines)), judge(source, chat)
            if theirs is not None and "refused" in ours:
                counts[name]["refused"] += 1
                print(name, ours)
                continue
            assert ours.get("text") == theirs, (name, chat, ours)
            counts[name]["both fail" if theirs is None else "equal"] += 1

    total = sum(counts.values(), Counter())
    whole = {name for name, count in counts.items() if count["equal"] and not count["refused"]}
    print(f"{len(whole)} of {len(sources)} templates are never refused; renders: {dict(total)}")
    assert whole >= set(REQUIRED)
    assert len(whole) >= 202
    assert total["equal"] >= 3700
