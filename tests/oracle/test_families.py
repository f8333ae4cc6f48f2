"""The families that descend from Llama, against transformers. A new family is a new entry here."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gpt2
import nibble
import pytest
import torch
from downloads import fetch_or_skip
from recipe import Recipe
from runs import FP32_LOSS, assert_same_run, by_judge, by_nibble, gap
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

Config = dict[str, Any]


@dataclass
class Family:
    small: Config  # with SMALL, a model's config.json; transformers' defaults hold for the rest
    variants: dict[str, Config]  # changes to that, each of which changes the loss
    published: dict[str, tuple[int, ...]]  # in the order of SIZES, and then tied or not
    real: Config  # the first published model's other settings that change its arithmetic
    sparse: Config = field(default_factory=dict)  # with SMALL, the least that transformers accepts


SIZES = ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"]
SIZES += ["head_dim", "intermediate_size", "vocab_size"]
SMALL: Config = dict(zip(SIZES, (3, 48, 4, 2, 16, 72, 256), strict=True))
SMALL |= {"max_position_embeddings": 64, "bos_token_id": 0, "eos_token_id": 0}

# Every window is shorter than the 64 tokens of a sample.
FULL, SLIDING = "full_attention", "sliding_attention"
WINDOW: Config = {"use_sliding_window": True, "sliding_window": 11}
# With these, a head of 16 has pairs that are left alone, slowed in part, and slowed fully.
YARN: Config = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
YARN |= {"rope_theta": 100.0, "beta_fast": 1.2, "beta_slow": 0.1}
LINEAR: Config = {"rope_type": "linear", "factor": 8.0}

FAMILIES = {
    "qwen2": Family(
        WINDOW | {"max_window_layers": 1},
        {"the switch off": {"use_sliding_window": False}},
        {"0.5B": (24, 896, 14, 2, 64, 4864, 151936, True)},
        {"rope_theta": 1e6, "sliding_window": 32768, "use_sliding_window": False},
    ),
    "qwen3": Family(
        WINDOW | {"max_window_layers": 2, "rope_scaling": YARN},
        {
            "no window": {"sliding_window": None},
            "all layers slide": {"max_window_layers": 0},
            "layer_types": {"layer_types": [SLIDING, FULL, FULL]},
            "biases, tied": {"attention_bias": True, "tie_word_embeddings": True},
            "yarn's defaults": {"rope_scaling": {"type": "yarn", "factor": 2.0}},
            "yarn, the new way": {"rope_scaling": None, "rope_parameters": YARN | {"factor": 2}},
            "yarn's factor null": {"rope_scaling": YARN | {"factor": None, "beta_slow": 0}},
            "yarn not truncated": {"rope_scaling": YARN | {"truncate": False}},
            "yarn's attention_factor": {"rope_scaling": YARN | {"attention_factor": 0.7}},
            "yarn's mscale": {"rope_scaling": YARN | {"mscale": 0.5, "mscale_all_dim": 2.0}},
            "yarn's context at the top": {"original_max_position_embeddings": 48},
        },
        {
            "0.6B": (28, 1024, 16, 8, 128, 3072, 151936, True),
            "1.7B": (28, 2048, 16, 8, 128, 6144, 151936, True),
            "4B": (36, 2560, 32, 8, 128, 9728, 151936, True),
            "8B": (36, 4096, 32, 8, 128, 12288, 151936, False),
            "14B": (40, 5120, 40, 8, 128, 17408, 151936, False),
            "32B": (64, 5120, 64, 8, 128, 25600, 151936, False),
        },
        {"rope_theta": 1000000, "rope_scaling": None, "sliding_window": None},
    ),
    "mistral": Family(
        {"sliding_window": 11},
        {
            "no window": {"sliding_window": None},
            "a window of one": {"sliding_window": 1},
            "layer_types": {"layer_types": [FULL, SLIDING, SLIDING]},
        },
        {
            "7B v0.1": (32, 4096, 32, 8, 128, 14336, 32000, False),
            "7B v0.3": (32, 4096, 32, 8, 128, 14336, 32768, False),
            "Nemo 12B": (40, 5120, 32, 8, 128, 14336, 131072, False),
            "Small 22B": (56, 6144, 48, 8, 128, 16384, 32768, False),
            "Small 24B": (40, 5120, 32, 8, 128, 32768, 131072, False),
            "Large 123B": (88, 12288, 96, 8, 128, 28672, 32768, False),
        },
        {"rope_theta": 10000.0, "rms_norm_eps": 1e-5, "sliding_window": 4096},
    ),
    "gemma3_text": Family(
        {"sliding_window": 11, "sliding_window_pattern": 2, "query_pre_attn_scalar": 9}
        | {"rope_scaling": LINEAR, "rope_local_base_freq": 100, "pad_token_id": 32},
        {
            "the usual pattern": {"sliding_window_pattern": 6},
            "layer_types": {"layer_types": [FULL, FULL, SLIDING]},
            "no layer slides": {"sliding_window_pattern": 1},
            "the global theta": {"rope_theta": 50.0},
            "the local theta": {"rope_local_base_freq": 10000.0},
            "the new way": {
                "rope_scaling": None,
                "rope_parameters": {FULL: YARN, SLIDING: LINEAR | {"rope_theta": 30.0}},
            },
            "heads of 256": {"head_dim": 256, "query_pre_attn_scalar": 256},
            "biases, untied": {"attention_bias": True, "tie_word_embeddings": False},
            "hidden_activation": {"hidden_activation": "silu", "hidden_act": "gelu"},
        },
        {  # from 4B on, the language model inside a multimodal one
            "270M": (18, 640, 4, 1, 256, 2048, 262144, True),
            "1B": (26, 1152, 4, 1, 256, 6912, 262144, True),
            "4B": (34, 2560, 8, 4, 256, 10240, 262208, True),
            "12B": (48, 3840, 16, 8, 256, 15360, 262208, True),
            "27B": (62, 5376, 32, 16, 128, 21504, 262208, True),
        },
        {"sliding_window": 512, "layer_types": [SLIDING] * 5 + [FULL], "query_pre_attn_scalar": 256}
        | {"attn_logit_softcapping": None, "use_bidirectional_attention": False},
        sparse={"num_hidden_layers": 7},
    ),
    "smollm3": Family(
        WINDOW | {"no_rope_layer_interval": 2, "pad_token_id": None, "rope_theta": 100.0},
        {
            "the switch off": {"use_sliding_window": False},
            "no_rope_layers": {"no_rope_layers": [0, 1, 0]},
            "layer_types": {"layer_types": [SLIDING, FULL, FULL]},
            "biases": {"attention_bias": True, "mlp_bias": True},
        },
        {"3B": (36, 2048, 16, 4, 128, 11008, 128256, True)},
        {"rope_theta": 5e6, "no_rope_layers": [1, 1, 1, 0, 1, 1], "pad_token_id": None},
        sparse={"num_hidden_layers": 5, "pad_token_id": None},
    ),
    "olmo2": Family(
        {"rope_theta": 100.0},
        {"no GQA": {"num_key_value_heads": None}, "biases": {"attention_bias": True}},
        {
            "1B": (16, 2048, 16, 16, 128, 8192, 100352, False),
            "7B": (32, 4096, 32, 32, 128, 11008, 100352, False),
            "13B": (40, 5120, 40, 40, 128, 13824, 100352, False),
            "32B": (64, 5120, 40, 8, 128, 27648, 100352, False),
        },
        {"rope_theta": 500000, "rms_norm_eps": 1e-6},
    ),
}

TEN_STEPS = Recipe(steps=10, batch_size=2, seq_len=64, grad_clip=1)
MACHINES = [nibble.machines()[i] for i in (0, -2, -1)]  # the fastest set, the reference and the GPU


def put_config(folder: Path, config: Config) -> Any:
    """Returns what transformers makes of it."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return AutoConfig.from_pretrained(folder)


def save(folder: Path, kind: str, deviation: float, settings: Config | None = None) -> Path:
    """With `settings`, config.json has those as they stand. Otherwise transformers rewrites it."""
    config = {"model_type": kind} | SMALL | (FAMILIES[kind].small if settings is None else settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(put_config(folder, config))
    for name, p in model.named_parameters():
        if "norm" in name:
            p.data += torch.randn_like(p) * 0.3
        else:
            p.data = torch.randn_like(p) * deviation
    model.save_pretrained(folder)
    if settings is not None:
        put_config(folder, config)
    return folder


def judges_loss(folder: Path) -> float:
    return gpt2.loss(gpt2.load(folder), gpt2.TEXT[:300], 64)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("kind", FAMILIES)
def test_ten_steps_and_the_export(kind, machine, tmp_path):
    folder = save(tmp_path / "start", kind, 0.05)
    assert_same_run(by_nibble(TEN_STEPS, folder, machine), by_judge(TEN_STEPS, folder), folder)
    export, text = tmp_path / "run/model", gpt2.save_text(tmp_path, 300)
    assert abs(nibble.loss(export, text) - judges_loss(export)) <= gpt2.SAME_LOSS


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_published_config_made_small(kind, tmp_path):
    """It keeps the size of its heads, their groups, RoPE and window. Gemma's is under 576."""
    family = FAMILIES[kind]
    _, _, heads, kv_heads, head_dim, _, _, tied = next(iter(family.published.values()))
    settings = {"num_attention_heads": heads // kv_heads, "num_key_value_heads": 1}
    settings |= {"head_dim": head_dim, "tie_word_embeddings": tied, "num_hidden_layers": 6}
    settings |= {"hidden_size": 56, "max_position_embeddings": 576}
    folder = save(tmp_path / "start", kind, 0.05, settings | family.real)
    recipe = replace(TEN_STEPS, steps=2, batch_size=1, seq_len=576)
    assert_same_run(by_nibble(recipe, folder), by_judge(recipe, folder), folder)


@pytest.mark.parametrize("kind", FAMILIES)
def test_recomputing_accumulating_and_freezing(kind, tmp_path):
    folder = save(tmp_path / "start", kind, 0.05)
    recipe = replace(TEN_STEPS, steps=3, batch_size=1, grad_accum=2, freeze=("*.1.*norm.*",))
    assert_same_run(by_nibble(recipe, folder, recompute=True), by_judge(recipe, folder), folder)


@pytest.mark.parametrize("scales", ["rowwise", "tensorwise"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_the_first_float8_gradient_is_torchaos(kind, scales, tmp_path):
    """A last bit may flip a code and move the norm by 1e-3 of itself, even between two runs of
    PyTorch. So it is enough that one of several starts agrees as well as fp32 runs do."""
    recipe = replace(TEN_STEPS, steps=1, float8=scales)

    def agrees(deviation: float) -> bool:
        folder = save(tmp_path / "start", kind, deviation)
        theirs = by_judge(recipe, folder).grad_norm
        plain = by_nibble(replace(recipe, float8=None), folder).grad_norm
        ours = [by_nibble(recipe, folder, recompute=again).grad_norm for again in (False, True)]
        return gap(torch.cat(ours), theirs) <= FP32_LOSS < gap(plain, theirs) / 10

    assert any(agrees(0.05 + 0.001 * start) for start in range(8))


@pytest.mark.parametrize("machine", MACHINES[::2])
@pytest.mark.parametrize("kind", FAMILIES)
def test_greedy_text_past_the_window(kind, machine, tmp_path):
    untied = FAMILIES[kind].small | {"tie_word_embeddings": False}  # a tied one repeats itself
    folder = save(tmp_path / "model", kind, gpt2.SHARP, untied)
    model = gpt2.load(folder)
    for prompt in ("Once", "Once upon a time there was"):  # shorter and longer than the window
        ids = torch.tensor([list(prompt.encode())])
        theirs = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=36, do_sample=False
        )[0].tolist()
        assert len(set(theirs[len(prompt) :])) > 11
        ours = nibble.sample(folder, machine, prompt=prompt, tokens=36, temperature=0)
        expected = bytes(theirs).rstrip(b"\0")
        if kind == "qwen2":  # it has no byte tokenizer, so what is no character prints as U+FFFD
            expected = expected.decode(errors="replace").encode()
        assert ours == expected


def assert_same_loss_before_and_after_an_export(folder: Path) -> float:
    theirs, text = judges_loss(folder), gpt2.save_text(folder.parent, 300)
    assert abs(nibble.loss(folder, text) - theirs) <= gpt2.SAME_LOSS
    nibble.train(folder.parent / "run", model=folder, data=text, steps=1, lr=0, batch_size=1)
    export = folder.parent / "run/model"
    assert abs(judges_loss(export) - theirs) <= gpt2.SAME_LOSS
    assert abs(nibble.loss(export, text) - theirs) <= gpt2.SAME_LOSS
    return theirs


@pytest.mark.parametrize(
    ("kind", "variant"), [(kind, name) for kind, f in FAMILIES.items() for name in f.variants]
)
def test_each_setting_is_honoured_and_passed_on(kind, variant, tmp_path):
    family = FAMILIES[kind]
    plain = judges_loss(save(tmp_path / "plain", kind, gpt2.SHARP, family.small))
    folder = save(tmp_path / "model", kind, gpt2.SHARP, family.small | family.variants[variant])
    assert abs(assert_same_loss_before_and_after_an_export(folder) - plain) > 10 * gpt2.SAME_LOSS


@pytest.mark.parametrize("kind", FAMILIES)
def test_absent_settings_take_transformers_defaults(kind, tmp_path):
    folder = save(tmp_path / "model", kind, gpt2.SHARP, FAMILIES[kind].sparse)
    assert_same_loss_before_and_after_an_export(folder)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_new_vocabulary_keeps_the_other_settings(kind, tmp_path):
    """nibble then writes config.json afresh. The first weights must give the same loss under it."""
    folder, text = save(tmp_path / "model", kind, gpt2.SHARP), gpt2.save_text(tmp_path, 300)
    config = json.loads((folder / "config.json").read_text())
    put_config(tmp_path / "shape", config | {"vocab_size": 999, "marker": 1})
    options = {"from_scratch": True, "vocab_size": 260, "steps": 1, "lr": 0, "batch_size": 1}
    nibble.train(tmp_path / "run", model=tmp_path / "shape", data=text, **options)
    export, theirs = tmp_path / "run/model", judges_loss(folder)
    gains = [m for name, m in gpt2.load(export).named_modules() if name.endswith("norm")]
    for norm in gains:  # each starts with a gain of 1, however it is stored
        ones = torch.ones_like(norm.weight)
        torch.testing.assert_close(norm(ones), ones)
    fresh = json.loads((export / "config.json").read_text())
    assert "marker" not in fresh
    put_config(folder, fresh | {"vocab_size": 256, "pad_token_id": None})
    assert abs(judges_loss(folder) - theirs) <= gpt2.SAME_LOSS


def planned_parameters(model: Path | str) -> int:
    return int(json.loads(nibble.run("plan", f"--model={model}", "--json").stdout)["params"])


@pytest.mark.parametrize("kind", FAMILIES)
def test_plan_counts_the_parameters_of_each_published_size(kind, tmp_path):
    """And those of a config that leaves every size to its default."""
    for name, sizes in (FAMILIES[kind].published | {"defaults": ()}).items():
        settings = dict(zip([*SIZES, "tie_word_embeddings"], sizes, strict=False))
        config = put_config(tmp_path, {"model_type": kind} | settings)
        with torch.device("meta"):
            theirs = AutoModelForCausalLM.from_config(config).num_parameters()
        print(kind, name, theirs)
        assert planned_parameters(tmp_path) == theirs, name


def test_the_qwen3_preset_exports_a_folder_that_opens(tmp_path):
    text = gpt2.save_text(tmp_path, 600)
    nibble.train(tmp_path / "run", model="qwen3-tiny", data=text, steps=3, batch_size=1)
    export = tmp_path / "run/model"
    assert AutoConfig.from_pretrained(export).sliding_window is None
    theirs = gpt2.loss(gpt2.load(export), gpt2.TEXT[:600], 128)
    assert abs(nibble.loss(export, text) - theirs) <= gpt2.SAME_LOSS


@pytest.mark.skipif(os.environ.get("NIBBLE_TEST_THOROUGH") != "1", reason="it takes 13 GB")
def test_the_real_smollm3(tmp_path):
    files = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    files += ["model.safetensors.index.json", "config.json", "generation_config.json"]
    files += ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
    folder = fetch_or_skip("HuggingFaceTB/SmolLM3-3B", files)
    tokenizer, text = AutoTokenizer.from_pretrained(folder), gpt2.save_text(tmp_path, 250)
    prompt = "The capital of France is"
    our_loss = nibble.loss(folder, text, seq_len=48, precision="fp32")
    our_text = nibble.sample(
        folder, prompt=prompt, tokens=8, temperature=0, seq_len=48, precision="fp32"
    )

    model = gpt2.load(folder)  # only now, so that one copy is in memory at a time
    ids = tokenizer(text.read_text()).input_ids
    their_loss = gpt2.loss(model, ids, 48)
    greedy = model.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=8, do_sample=False
    )
    print(our_loss, their_loss, our_text)
    assert abs(our_loss - their_loss) <= FP32_LOSS
    assert our_text.decode() == tokenizer.decode(greedy[0])
