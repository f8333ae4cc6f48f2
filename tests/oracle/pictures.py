"""Draws pictures for the tests, and opens the judge of how they are prepared."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor


def image_processor(folder: Path) -> Any:
    return AutoImageProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]


def noise(width: int, height: int, seed: int = 0) -> Image.Image:
    """Black and white at random in each channel: the hardest case for a filter."""
    levels = 255 * np.random.default_rng(seed).integers(0, 2, (height, width, 3), dtype=np.uint8)
    return Image.fromarray(levels)


def scene(width: int, height: int, seed: int = 0) -> Image.Image:
    """Smooth fields of colour with some grain, as in a photo, and with no symmetry."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 6, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    grainy = smooth + rng.normal(0, 8, (height, width, 1))
    return Image.fromarray(grainy.clip(0, 255).astype(np.uint8))
