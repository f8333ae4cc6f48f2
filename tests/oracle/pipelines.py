"""Small tokenizers with the settings of the well-known ones, and text that is hard on them."""

import copy
import functools
import json
import random
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers, trainers

Json = dict[str, Any]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_PATTERN = "|".join(
    [r"[^\r\n\p{L}\p{N}]?" + word for word in (f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*")]
    + [r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"]
)
CASED_PATTERN = r"\p{Lu}?\p{Ll}+|\d{1,2}|[^\S\n]+|\P{L}"

PROSE = """It was late, and the miller's daughter hadn't slept. "We'll count them again," she said.
THEY'RE ALL HERE, I'M SURE: 1,234 sacks in 2024, or 3.14159 a day (give or take 10%).

    def total(sacks):\r\n\treturn sum(s.weight for s in sacks)  # isn't that all?\r\n
Le meunier a déjà compté. Мельник уже всё сосчитал. 粉屋はもう数えた。磨坊主已经数过了，对吗？
방앗간 주인은 이미 세었다. मिल वाले ने पहले ही गिन लिया। عدّ الطحان الأكياس ١٢٣ 👩‍👩‍👧 👍🏽 🇳🇴
"""  # noqa: RUF001

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<s>", "</s>", "<unk>", "<mask>", "<0x0A>", "<|end"]
ADDED = ["[L]", "[R]", "[LR]", "ill", "the day", "the", "é!", "a day"]
AWKWARD = [
    *" \t\n\r\v\f\0\x1c\x85\xa0\u1680\u180e\u2000\u2003\u200b\u2028\u202f\u3000\ufeff▁'_-.",
    *["  ", "    ", " " * 17, "\r\n", "\n\n", " \n ", "'s", "'S", "'\u017f", "'LL", "'\u212a"],
    *["e\u0301", "\u0323\u0307", "\u0307\u0323", "\u0958", "\u212b", "\u0344", "<\u0338", "\u037e"],
    *["\u1100\u1161\u11a8", "가\u11a7", "\u1161", "\u0f73", "\u1df6", "\U00011935\U00011930"],
    *["²", "½", "Ⅷ", "12345678", "\U00011de0", "\U00031350", "\U0010ffff", "ⓐ", "\u200d"],
]


def random_texts(seed: int, count: int) -> list[str]:
    """Mixtures of words, awkward characters, added tokens and any code points at all."""
    rng = random.Random(seed)
    words = PROSE.split()

    def fragment() -> str:
        kind = rng.randrange(8)
        if kind < 3:
            return rng.choice(["", " ", " "]) + rng.choice(words)
        if kind < 6:
            return rng.choice(AWKWARD)
        if kind < 7:
            return rng.choice(SPECIAL + ADDED)
        point = rng.randrange(rng.choice([0x80, 0x400, 0x3400, 0x20000, 0x110000]))
        return "?" if 0xD800 <= point < 0xE000 else chr(point)

    return ["".join(fragment() for _ in range(rng.randrange(24))) for _ in range(count)]


def added(content: str, **flags: bool) -> Json:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content} | plain | flags


def byte_level(*, prefix: bool = False, regex: bool = True) -> Json:
    return {
        "type": "ByteLevel",
        "add_prefix_space": prefix,
        "trim_offsets": True,
        "use_regex": regex,
    }


def metaspace(scheme: str, *, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def split(pattern: str, behavior: str = "Isolated", *, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def split_after(text: str) -> Json:
    return split("", "MergedWithPrevious") | {"pattern": {"String": text}}


def digits(*, individual: bool) -> Json:
    return {"type": "Digits", "individual_digits": individual}


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def chain(*stages: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(stages)}


def template(before: Json, after: Json) -> Json:
    """Each side maps its tokens to their ids."""
    marks = [[{"SpecialToken": {"id": t, "type_id": 0}} for t in side] for side in (before, after)]
    single = [*marks[0], {"Sequence": {"id": "A", "type_id": 0}}, *marks[1]]
    named = {t: {"id": t, "ids": [i], "tokens": [t]} for t, i in (before | after).items()}
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": named}


@functools.cache
def trained(*, of_bytes: bool, size: int = 3000) -> Json:
    """Its merges also cross words, so that a wrong split gives wrong ids."""
    start = {"model": {"type": "BPE", "vocab": {}, "merges": []}}
    stage = byte_level(regex=False) if of_bytes else metaspace("always", split=False)
    tokenizer = Tokenizer.from_str(json.dumps(start | {"pre_tokenizer": stage}))
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        show_progress=False,
        special_tokens=["<unk>", "<s>", "</s>"]
        + [f"<0x{b:02X}>" for b in range(256) if not of_bytes],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if of_bytes else [],
        limit_alphabet=256,
        max_token_length=12,
    )
    texts = [PROSE] * 8 + random_texts(0, 1500)
    tokenizer.train_from_iterator([t if of_bytes else t.replace("\n", "") for t in texts], trainer)
    model: Json = json.loads(tokenizer.to_str())["model"]
    return model


def bytes_pipeline(stage: Json, model: Json | None = None, **sections: object) -> Json:
    return {
        "added_tokens": [added(t, special=True) for t in ["<s>", "<|endoftext|>", "<|im_start|>"]],
        "pre_tokenizer": stage,
        "decoder": byte_level(),
        "model": trained(of_bytes=True) | (model or {}),
    } | sections


def llama2_pipeline(model: Json | None = None, **sections: object) -> Json:
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    settings = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    return {
        "added_tokens": [added(t, special=True) for t in ["<unk>", "<s>", "</s>"]],
        "post_processor": template({"<s>": 1}, {}),
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": trained(of_bytes=False) | settings | (model or {}),
    } | sections


def gemma_pipeline() -> Json:
    """Runs of line ends, tabs and ▁ are added tokens, but runs of spaces are left to the merges."""
    runs = [c * n for c in "\n\t▁" for n in range(1, 6) if c * n != "▁"]
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    return llama2_pipeline(
        added_tokens=[added(t, special=True) for t in ["<unk>", "<s>", "</s>"]]
        + [added(t) for t in [*runs, "<mask>", *(f"<unused{n}>" for n in range(50))]],
        normalizer=replace(" ", "▁"),
        pre_tokenizer=split_after(" "),
        decoder={"type": "Sequence", "decoders": decoders},
    )


@functools.cache
def pipelines() -> dict[str, Json]:
    no_regex = byte_level(regex=False)
    merges = trained(of_bytes=True)["merges"]
    prepend = {"type": "Prepend", "prepend": "▁"}
    marks = {"type": "Sequence", "normalizers": [prepend, replace(" ", "▁")]}
    first = metaspace("first", split=False)
    fussy = [
        added("[L]", lstrip=True),
        added("[R]", rstrip=True),
        added("[LR]", lstrip=True, rstrip=True, normalized=True),
        added("ill", single_word=True),
        added("the day"),
        added("the", single_word=True, normalized=True),
        added("é!", normalized=True),
        added("a day", normalized=True),
        added("</s>", special=True, normalized=True),
    ]
    gappy = copy.deepcopy(trained(of_bytes=False))
    gappy["vocab"]["no such byte"] = gappy["vocab"].pop("<0xF0>")
    gappy["merges"] = [m for m in gappy["merges"] if "<0xF0>" not in m]
    return {
        "gpt2": bytes_pipeline(byte_level(), {"merges": [" ".join(m) for m in merges]}),
        "prefix-space": bytes_pipeline(byte_level(prefix=True)),
        "no-pattern": bytes_pipeline(byte_level(prefix=True, regex=False)),
        "smollm2": bytes_pipeline(chain(digits(individual=True), byte_level())),
        "late-prefix": bytes_pipeline(chain(digits(individual=False), byte_level(prefix=True))),
        "qwen2": bytes_pipeline(chain(split(QWEN2_PATTERN), no_regex), normalizer={"type": "NFC"}),
        # With half the merges gone, many tokens can be reached only as whole words.
        "llama3": bytes_pipeline(
            chain(split(LLAMA3_PATTERN), no_regex),
            {"ignore_merges": True, "merges": merges[::2]},
            post_processor={
                "type": "Sequence",
                "processors": [byte_level(), template({"<s>": 1}, {})],
            },
        ),
        "inverted": bytes_pipeline(
            chain(split(LLAMA3_PATTERN.replace(r"\r\n", "\r\n"), "Removed", invert=True), no_regex)
        ),
        "tekken": bytes_pipeline(
            chain(split(TEKKEN_PATTERN), no_regex),
            {"ignore_merges": True},
            post_processor=template({"<s>": 1}, {}),
        ),
        "split-after": bytes_pipeline(chain(split_after(" "), no_regex)),
        "own-pattern": bytes_pipeline(
            chain(split("q+", "Removed"), split(CASED_PATTERN), no_regex)
        ),
        "added-bytes": bytes_pipeline(
            byte_level(prefix=True), added_tokens=fussy, normalizer={"type": "NFC"}
        ),
        "llama2": llama2_pipeline(normalizer=marks),
        "llama2-metaspace": llama2_pipeline(pre_tokenizer=first),
        "gemma": gemma_pipeline(),
        "metaspace-split": llama2_pipeline(pre_tokenizer=metaspace("always", split=True)),
        "metaspace-never": llama2_pipeline(pre_tokenizer=metaspace("never", split=False)),
        "metaspace-digits": llama2_pipeline(pre_tokenizer=chain(digits(individual=True), first)),
        "added-llama2": llama2_pipeline(normalizer=marks, added_tokens=fussy),
        "added-metaspace": llama2_pipeline(pre_tokenizer=first, added_tokens=fussy),
        "closed": llama2_pipeline(
            normalizer=marks, post_processor=template({"<s>": 1}, {"</s>": 2})
        ),
        "fused-unknown": llama2_pipeline({"byte_fallback": False}, normalizer=marks),
        "unknown": llama2_pipeline({"byte_fallback": False, "fuse_unk": False}, normalizer=marks),
        "dropped": llama2_pipeline({"byte_fallback": False, "unk_token": None}, normalizer=marks),
        "some-fall-back": llama2_pipeline(
            {k: gappy[k] for k in ("vocab", "merges")}, normalizer=marks
        ),
    }
