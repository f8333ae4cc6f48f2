"""Decoding and scaling against Pillow, and whole recipes against transformers' image processors."""

import json
import struct
import zlib
from pathlib import Path
from typing import Any

import nibble
import numpy as np
import pytest
from numpy.typing import NDArray
from pictures import image_processor, noise, scene
from PIL import Image, ImageOps

Pixels = NDArray[np.float32]
RECIPE = "preprocessor_config.json"
AS_LEVELS = {"do_rescale": False, "do_normalize": False}

# Pillow's weights have 22 bits and ours 24, so a sum near a half can round the other way: by one
# level in the first pass. The second pass weighs such errors by less than 2 in all, and rounds.
SCALING_LEVELS = 2
# The JPEG standard lets each decoder's inverse transform be off by one level, and smoothing the
# chroma rounds again. Blue is luma + 1.772 * chroma, rounded: 1 + 1.772 * 2, and so at most 5.
JPEG_LEVELS = 5


def prepared(
    folder: Path, files: list[Path], side: int, channels: int = 3, **recipe: object
) -> Pixels:
    """(files, channels, side, side). The recipe as nibble writes it goes to folder/written."""
    (folder / RECIPE).write_text(json.dumps(recipe))
    (folder / "written").mkdir(exist_ok=True)
    words = map(str, [side, channels, folder, folder / "written", *files])
    output = nibble.run(*words, program="tests/prepare").stdout
    return np.frombuffer(output, np.float32).reshape(len(files), channels, side, side)


def planes(image: Image.Image) -> Pixels:
    return np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)


def saved(image: Image.Image, path: Path, **options: Any) -> Path:
    image.save(path, **options)
    return path


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("resample", ["BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("side", [1, 28, 224])
def test_scaling_is_pillows(tmp_path: Path, side: int, resample: str, mode: str) -> None:
    sizes = [(768, 576), (224, 224), (28, 28), (112, 448), (223, 225), (1, 1), (2, 3), (1500, 17)]
    images = [noise(*size) for size in sizes] + [scene(333, 500), noise(50, 40).convert("L")]
    files = [saved(image, tmp_path / f"{i}.bmp") for i, image in enumerate(images)]
    method = Image.Resampling[resample]
    ours = prepared(tmp_path, files, side, len(mode), resample=method, **AS_LEVELS)
    theirs = np.stack([planes(im.convert(mode).resize((side, side), method)) for im in images])
    assert np.abs(ours - theirs).max() <= SCALING_LEVELS
    # Those errors are rare, and either way. Rounding down would shift the mean by half a level.
    assert side == 1 or abs((ours - theirs).mean()) < 0.05


def on_background(image: Image.Image, colour: str = "white") -> Image.Image:
    background = Image.new("RGBA", image.size, colour)
    return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")


def differences(folder: Path, file: Path, side: int = 45) -> Pixels:
    """The levels between our pixels and Pillow's."""
    upright = on_background(ImageOps.exif_transpose(Image.open(file)))
    theirs = planes(upright.resize((side, side), Image.Resampling.BILINEAR))
    found: Pixels = np.abs(prepared(folder, [file], side, **AS_LEVELS)[0] - theirs)
    return found


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    + [("PNG", "P", {"transparency": 3}), ("PNG", "L", {"transparency": 128})]
    + [("PNG", "P", {"transparency": bytes(range(256))})]
    + [("BMP", mode, {}) for mode in ("RGB", "L", "P", "1")]
    + [("JPEG", "RGB", {"subsampling": n}) for n in (0, 1, 2)]
    + [("JPEG", "RGB", {key: 1}) for key in ("progressive", "keep_rgb", "restart_marker_rows")]
    + [("JPEG", "L", {}), ("JPEG", "CMYK", {})],
)
def test_every_kind_of_file_becomes_pillows_rgb(
    tmp_path: Path, kind: str, mode: str, options: dict[str, Any]
) -> None:
    image = scene(45, 45).convert(mode)
    if mode in ("RGBA", "LA", "CMYK"):
        image = Image.merge(mode, [*image.split()[:-1], scene(45, 45, seed=1).convert("L")])
    misnamed = tmp_path / ("a.png" if kind == "JPEG" else "a.JPEG")
    file = saved(image, misnamed, format=kind, **options)
    found = differences(tmp_path, file)
    if options.get("subsampling") == 1:
        found = found[..., :-1]  # here stb_image swaps the weights of two chroma samples
    assert found.max() <= (JPEG_LEVELS if kind == "JPEG" else 0)


def test_a_colour_key_and_a_bmps_alpha_are_laid_on_white(tmp_path: Path) -> None:
    keyed = saved(noise(45, 45), tmp_path / "a.png", transparency=(255, 0, 0))
    assert differences(tmp_path, keyed).max() == 0
    image = scene(45, 45)
    image.putalpha(scene(45, 45, seed=1).convert("L"))
    ours = prepared(tmp_path, [saved(image, tmp_path / "a.bmp")], 45, **AS_LEVELS)
    assert (ours[0] == planes(on_background(image))).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize(
    ("ink", "most_alpha", "background"),
    [(255, 255, "black"), (224, 255, "black"), (223, 255, "white"), (255, 0, "white")],
)
def test_only_what_would_vanish_on_white_is_laid_on_black(
    tmp_path: Path, mode: str, ink: int, most_alpha: int, background: str
) -> None:
    levels = np.full((16, 16, 4), ink, np.uint8)
    levels[..., 3] = np.arange(256).reshape(16, 16).clip(0, most_alpha)
    levels[0, 0] = 0  # what is clear may have any colour
    image = Image.fromarray(levels).convert(mode)
    ours = prepared(tmp_path, [saved(image, tmp_path / "a.png")], 16, **AS_LEVELS)
    assert (ours[0] == planes(on_background(image, background))).all()


def deep_png(file: Path, levels: NDArray[np.int64], key: bytes = b"") -> Path:
    """Of 16 bits, which Pillow writes only for plain grey. `levels` is (height, width, lanes)."""
    height, width, lanes = levels.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[lanes]
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)]
    chunks += [b"tRNS" + key] if key else []
    rows = b"".join(b"\0" + row.tobytes() for row in levels.astype(">u2"))
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return file


@pytest.mark.parametrize("lanes", [1, 2, 3, 4])
def test_sixteen_bits_keep_their_high_byte(tmp_path: Path, lanes: int) -> None:
    wide = np.random.default_rng(0).integers(0, 1 << 16, (45, 45, lanes))
    narrow = (wide >> 8).astype(np.uint8)
    ours = prepared(tmp_path, [deep_png(tmp_path / "deep.png", wide)], 45, **AS_LEVELS)
    assert (ours[0] == planes(on_background(Image.fromarray(narrow.squeeze())))).all()


@pytest.mark.parametrize("lanes", [1, 3])
def test_a_colour_key_is_matched_in_all_sixteen_bits(tmp_path: Path, lanes: int) -> None:
    wide = np.array([[0x4000, 0x4001], [0, 0x8000]])[..., None].repeat(lanes, 2)
    file = deep_png(tmp_path / "deep.png", wide, key=b"\x40\x00" * lanes)
    assert (prepared(tmp_path, [file], 2, **AS_LEVELS)[0] == [[255, 0x40], [0, 0x80]]).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.png", "L")])
def test_pictures_are_turned_upright(
    tmp_path: Path, name: str, mode: str, order: str, orientation: int
) -> None:
    exif = Image.Exif()
    exif.endian = order
    exif.update({0x10F: "A maker, whose tag comes first", 0x112: orientation})
    file = saved(scene(64, 40).convert(mode), tmp_path / name, exif=exif)
    assert (b"II*\0" if order == "<" else b"MM\0*") in file.read_bytes()
    assert differences(tmp_path, file).max() <= SCALING_LEVELS + (
        JPEG_LEVELS if mode == "RGB" else 0
    )


@pytest.mark.parametrize(
    ("kind", "name"),
    [("WEBP", "WebP"), ("TIFF", "TIFF"), ("GIF", "GIF"), ("PPM", "Netpbm")],
)
def test_other_formats_are_named(tmp_path: Path, kind: str, name: str) -> None:
    file = saved(scene(16, 16), tmp_path / "a.jpg", format=kind)
    words = map(str, [16, 3, tmp_path, tmp_path, file])
    done = nibble.run(*words, program="tests/prepare", status=1)
    assert f"a.jpg is in the {name} format" in done.stderr.decode()


def square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


VIT = {"image_processor_type": "ViTImageProcessor"}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
RECIPES: list[dict[str, Any]] = [
    {"feature_extractor_type": "ViTFeatureExtractor", "size": 224, "do_normalize": True},
    {**VIT, **IMAGENET, "size": square(224), "resample": 3, "rescale_factor": 1 / 256},
    {**VIT, "size": [224, 224], "image_mean": 0.4, "image_std": 0.3, "do_center_crop": None},
    {**VIT, "size": square(224), "do_normalize": False},
    {"image_processor_type": "DeiTImageProcessor"},
    {"feature_extractor_type": "DeiTFeatureExtractor", "size": 249, "crop_size": 224, **IMAGENET},
    {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 256}, **IMAGENET},
    {"image_processor_type": "CLIPImageProcessor", "size": 224, "crop_size": 224},
    {"image_processor_type": "CLIPImageProcessor", "size": 256, "use_square_size": True},
    {"image_processor_type": "BitImageProcessor", "size": 256, "default_to_square": True},
    {"image_processor_type": "DeiTImageProcessor", "size": 256, "default_to_square": False},
    {"image_processor_type": "DeiTImageProcessor", "size": 224, "do_center_crop": None},
    {**VIT, "do_normalize": None},
]


def by_transformers(folder: Path, images: list[Image.Image]) -> tuple[Pixels, float]:
    """The pixels, and the most that one level is worth in them."""
    processor = image_processor(folder)
    level = processor.rescale_factor / (
        np.min(processor.image_std) if processor.do_normalize else 1
    )
    return processor(images, return_tensors="np")["pixel_values"], level


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipes_are_read_and_written_as_transformers_means_them(
    tmp_path: Path, recipe: dict[str, Any]
) -> None:
    images = [scene(768, 576), noise(301, 450), noise(100, 77)]
    files = [saved(image, tmp_path / f"{i}.bmp") for i, image in enumerate(images)]
    ours = prepared(tmp_path, files, 224, **recipe)
    theirs, level = by_transformers(tmp_path, images)
    errors = np.abs(ours - theirs) / level
    assert errors.max() < SCALING_LEVELS + 0.01  # fp32 adds some 1e-4 of a level
    assert np.median(errors) < 0.01
    assert np.array_equal(by_transformers(tmp_path / "written", images)[0], theirs)


DEIT = {"image_processor_type": "DeiTImageProcessor", "size": 40, "crop_size": 32, **IMAGENET}
UNNAMED = {"size": 40, "crop_size": 32}


@pytest.mark.parametrize(
    ("recipe", "others"),
    [
        ({**VIT, "do_center_crop": True, "crop_size": 32}, {}),
        ({**VIT, "size": 32}, {"processor_config.json": {"image_processor": DEIT}}),
        (DEIT, {"processor_config.json": {"processor_class": "CLIPProcessor"}}),
        (
            UNNAMED,
            {"config.json": {"model_type": "vit", "image_processor_type": "BitImageProcessor"}},
        ),
    ],
)
def test_settings_are_found_where_transformers_finds_them(
    tmp_path: Path, recipe: dict[str, Any], others: dict[str, Any]
) -> None:
    for name, contents in others.items():
        (tmp_path / name).write_text(json.dumps(contents))
    image = scene(100, 77)
    ours = prepared(tmp_path, [saved(image, tmp_path / "a.bmp")], 32, **recipe)
    theirs, level = by_transformers(tmp_path, [image])
    assert np.abs(ours - theirs).max() / level < SCALING_LEVELS + 0.01


def test_a_grey_recipe_opens_in_transformers(tmp_path: Path) -> None:
    image = noise(28, 28).convert("L")
    ours = prepared(tmp_path, [saved(image, tmp_path / "a.png")], 28, channels=1)
    theirs, level = by_transformers(tmp_path / "written", [image])
    assert theirs.shape == ours.shape
    assert np.abs(ours - theirs).max() < 0.01 * level
