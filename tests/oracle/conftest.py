"""The oracle tests: PyTorch, torchao and transformers judge nibble's results as the tests run.

    scripts/judge python -m pytest tests/oracle

NIBBLE_BUILD names the build folder, if it is not build/.
"""

import os
from importlib import import_module
from pathlib import Path

import pytest

# Read when PyTorch loads. Compiling torchao's step would take minutes, for the same codes.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
# The judge's idle threads would otherwise spin on the cores that nibble needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
# PyTorch needs its own libstdc++, and PyPI's pyarrow would load the system's older one first.
import_module("torch")


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Keeps what nibble tokenises out of the user's own cache."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["NIBBLE_CACHE"] = str(folder)
    return folder
