"""The trained weights that the tests use: SmolLM2-135M-Instruct, at a fixed revision."""

import hashlib
import os
import shutil
import urllib.request
from pathlib import Path

from harness import BUILD

SMOLLM2_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
SMOLLM2_SHA256 = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"
SMOLLM2_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download_smollm2() -> Path:
    """Returns its safetensors folder, which is downloaded once into the build folder."""
    if given := os.environ.get("ZINC_TEST_SMOLLM2"):
        return Path(given)
    folder = BUILD / "test-cache" / SMOLLM2_REPO.split("/")[1]
    missing = [name for name in SMOLLM2_FILES if not (folder / name).exists()]
    folder.mkdir(parents=True, exist_ok=True)
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    for name in missing:
        partial = folder / f"download.{os.getpid()}.partial"
        url = f"{endpoint}/{SMOLLM2_REPO}/resolve/{SMOLLM2_REVISION}/{name}"
        with urllib.request.urlopen(url, timeout=120) as source, partial.open("wb") as out:
            shutil.copyfileobj(source, out)
        assert name != "model.safetensors" or sha256(partial) == SMOLLM2_SHA256
        partial.rename(folder / name)
    return folder
