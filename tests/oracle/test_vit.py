"""ViT against transformers, on the CPU and on the emulated GPU."""

import json

import families
import gpt2
import nibble
import numpy as np
import pytest
import torch
from PIL import Image
from recipe import Recipe, make_optimizer
from runs import FP32_LOSS
from transformers import ViTModel
from transformers.models.auto.image_processing_auto import AutoImageProcessor


def save_images(folder, side=16, classes=families.CLASSES):
    """Noise of the model's own size, so that nothing is resampled. Returns it in nibble's order."""
    draw = np.random.default_rng(0)
    levels = draw.integers(0, 256, (len(classes), 4, side, side, 3), dtype=np.uint8)
    for name, images in zip(classes, levels, strict=True):
        (folder / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / name / f"{number}.png")
    pixels = torch.from_numpy(levels).flatten(0, 1).permute(0, 3, 1, 2) / 127.5 - 1
    return pixels, torch.arange(len(classes)).repeat_interleave(4)


def assert_same_score(folder, data, model, pixels, labels, machine=None, **options):
    flags = nibble.flags(model=folder, data=data, json=True, batch_size=5, **options)
    ours = json.loads(nibble.run("eval", *flags, kernels=machine).stdout)
    theirs = model(pixels, labels=labels, interpolate_pos_encoding="image_size" in options)
    assert abs(ours["loss"] - theirs.loss.item()) <= gpt2.SAME_LOSS
    right = (theirs.logits.argmax(1) == labels).sum().item()
    assert (ours["samples"], round(ours["accuracy"] * len(labels))) == (len(labels), right)


@pytest.mark.parametrize("machine", nibble.machines())
def test_ten_steps_and_the_export(machine, tmp_path):
    folder, data = families.save_vit(tmp_path / "start"), tmp_path / "images"
    pixels, labels = save_images(data)
    options = {"steps": 10, "lr": 1e-3, "schedule": "constant", "warmup": 0, "augment": "none"}
    steps = nibble.train(
        tmp_path / "run", machine, model=folder, data=data, batch_size=3, grad_accum=2, **options
    )
    model = families.load_vit(folder)
    optimizer = make_optimizer(Recipe(), dict(model.named_parameters()))
    assert len(steps) == 10
    for number, ours in enumerate(steps):
        batch = slice(number % 2 * 6, number % 2 * 6 + 6)
        optimizer.zero_grad()
        loss = model(pixels[batch], labels=labels[batch]).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        assert abs(ours["loss"] - loss.item()) <= FP32_LOSS
        assert abs(ours["grad_norm"] / norm.item() - 1) <= FP32_LOSS
        assert ours["images"] == 6
    export = tmp_path / "run/model"
    assert_same_score(export, data, families.load_vit(export), pixels, labels, machine)


@pytest.mark.parametrize("side", [8, 28])
def test_another_size_interpolates_the_positions(side, tmp_path):
    folder, data = families.save_vit(tmp_path / "start", gpt2.SHARP, qkv_bias=False), tmp_path / "d"
    pixels, labels = save_images(data, side)
    assert_same_score(folder, data, families.load_vit(folder), pixels, labels, image_size=side)
    nibble.train(tmp_path / "run", model=folder, data=data, steps=1, batch_size=2, image_size=side)
    export = tmp_path / "run/model"
    assert_same_score(export, data, families.load_vit(export), pixels, labels)


@pytest.mark.parametrize("start", ["classifier", "headless", "vit-tiny"])
def test_new_classes_get_a_new_head_and_their_names(start, tmp_path):
    kind = ViTModel if start == "headless" else None
    folder = start if start == "vit-tiny" else families.save_vit(tmp_path / "start", kind=kind)
    classes, data = ["dog", "eel", "fox", "gnú"], tmp_path / "images"
    _, labels = save_images(data, 28 if start == "vit-tiny" else 16, classes)
    nibble.train(tmp_path / "run", model=folder, data=data, steps=2, batch_size=4)
    export = tmp_path / "run/model"
    model = families.load_vit(export)
    assert model.config.id2label == dict(enumerate(classes))
    images = [Image.open(path) for path in sorted(data.glob("*/*.png"))]
    pixels = AutoImageProcessor.from_pretrained(export)(images, return_tensors="pt").pixel_values
    assert_same_score(export, data, model, pixels, labels)
