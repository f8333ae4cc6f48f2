"""--matmul int16 on published weights, whose outliers are what an integer format must survive."""

import math
import os
import shutil
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import nibble
import pytest
from downloads import fetch_or_skip
from pictures import scene
from safetensors.torch import load_file
from torch import Tensor

WEIGHTS = ["config.json", "model.safetensors"]
MODELS = {
    "openai-community/gpt2": ["tokenizer.json"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["tokenizer.json"],
    "google/vit-base-patch16-224": ["preprocessor_config.json"],
}


def samples(name: str, folder: Path) -> dict[str, object]:
    """About 400 tokens, of English prose or of two pictures."""
    folder.mkdir()
    if "vit" not in name:
        (folder / "prose.txt").write_text(topics["execmodel"])
        return {"data": folder, "seq_len": 192, "batch_size": 2}
    for label in range(2):
        (folder / str(label)).mkdir()
        scene(224, 224, seed=label).save(folder / str(label) / "scene.png")
    return {"data": folder, "batch_size": 2, "augment": "none"}


def gradient(run: Path, **options: object) -> dict[str, Tensor]:
    """With a beta1 of 0, Adam's first moment is the gradient."""
    nibble.train(run, steps=2, stop_after=1, beta1=0, grad_clip=0, v_format="factored", **options)
    state = load_file(run / "checkpoints/step-1/optimizer.safetensors")
    moments = {name: m.clone() for name, m in state.items() if name.endswith(".m.fp32")}
    shutil.rmtree(run)
    # A key's bias shifts all of a query's scores alike, so its true gradient is zero.
    return {name: m for name, m in moments.items() if "key.bias" not in name}


def errors(found: dict[str, Tensor], exact: dict[str, Tensor]) -> tuple[float, float, float]:
    """Relative errors: of the whole gradient, of the median tensor and of the worst."""
    gaps = [(found[name] - exact[name]).square().sum().item() for name in exact]
    sizes = [tensor.square().sum().item() for tensor in exact.values()]
    each = [math.sqrt(gap / size) for gap, size in zip(gaps, sizes, strict=True)]
    return math.sqrt(sum(gaps) / sum(sizes)), median(each), max(each)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_as_accurate_as_under_bf16(name: str, tmp_path: Path) -> None:
    if "Smol" not in name and not os.environ.get("NIBBLE_TEST_THOROUGH"):
        pytest.skip("slow; set NIBBLE_TEST_THOROUGH=1")
    options = samples(name, tmp_path / "data")
    options["model"] = fetch_or_skip(name, WEIGHTS + MODELS[name])
    run = tmp_path / "run"
    exact = gradient(run, precision="fp32", **options)
    int16 = errors(gradient(run, matmul="int16", **options), exact)
    bf16 = errors(gradient(run, precision="bf16-mixed", matmul="float", **options), exact)
    for label, figures in (("int16", int16), ("bf16-mixed", bf16)):
        print(name, label, " / ".join(f"{figure:.2%}" for figure in figures))
    assert 0 < int16[0] <= bf16[0]
    assert int16[1] <= bf16[1]
    assert int16[2] <= 2 * bf16[2]
