"""Fixtures for every command-line test.

ZINC_TEST_BUILD         the build folder, if not build/
ZINC_TEST_EXHAUSTIVE    1 runs all of what is slow on lavapipe, NVRTC, hiprtc and
                        the emulator, not a sample
ZINC_TEST_SMOLLM2       a folder with SmolLM2-135M-Instruct's safetensors, in place of a download
ZINC_TEST_TRAINED_GGUF  a trained Q4_0 or Q8_0 model, for a machine with no network: the KL test
                        runs on it, and tests that would download SmolLM2 are skipped
"""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from harness import BUILD, GOLDEN, REPO, Zinc
from mock_hub import Hub

SMOLLM2_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
SMOLLM2_SHA256 = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"
SMOLLM2_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@pytest.fixture
def zinc(tmp_path):
    """The executable, with a fresh XDG home under tmp_path / "home"."""
    return Zinc.at_home(tmp_path / "home")


@pytest.fixture
def hub(zinc):
    """A stand-in for Hugging Face on the loopback interface, which `zinc` is pointed at."""
    with Hub() as server:
        zinc.env |= {"HF_ENDPOINT": f"{server.url}/", "HF_HUB_OFFLINE": "0"}
        zinc.env |= {"no_proxy": "127.0.0.1,localhost"}
        yield server


@pytest.fixture
def model_cache(tmp_path):
    """Where `zinc` keeps its models/ and downloads/."""
    return tmp_path / "home/cache/zinc/models"


@pytest.fixture(scope="session")
def session_dir(tmp_path_factory):
    path = tmp_path_factory.mktemp("session")
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def session_zinc(session_dir):
    """The same with one home for the whole session, so that compiled kernels are reused."""
    return Zinc.at_home(session_dir / "home")


GPU_NODES = {"cuda": ["nvidiactl", "dxg"], "hip": ["kfd"], "vulkan": ["nvidiactl", "dri/renderD*"]}


def has_hardware(name):
    # Only the hardware decides: a module that fails on a machine with a GPU must fail the tests.
    return name == "cpu" or any(any(Path("/dev").glob(node)) for node in GPU_NODES[name])


@pytest.fixture(scope="session", params=["cpu", *GPU_NODES])
def backend(request):
    if not has_hardware(request.param):
        pytest.skip(f"this machine has no GPU for {request.param}")
    return request.param


@pytest.fixture(scope="session")
def gpu_backends():
    return list(filter(has_hardware, GPU_NODES)) or pytest.skip("this machine has no GPU")


@pytest.fixture(scope="session")
def tiny_model(session_dir):
    """tiny_model("qwen3", "q4_k") is that random model's path, checked against its golden's."""
    digests = dict(reversed(x.split()) for x in (GOLDEN / "SHA256SUMS").read_text().splitlines())

    @functools.cache
    def make(architecture="qwen2", quant="f32"):
        path = session_dir / f"tiny-{architecture}.{quant}.gguf"
        script = REPO / "tests/models/synth_gguf.py"
        command = [sys.executable, script, f"tiny-{architecture}", path, "--quant", quant]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        if path.name in digests:
            assert sha256(path) == digests[path.name], "the generator has changed"
        return path

    return make


@pytest.fixture(scope="session")
def smollm2_folder():
    """SmolLM2-135M-Instruct's safetensors folder, downloaded once into the build folder."""
    if given := os.environ.get("ZINC_TEST_SMOLLM2"):
        return Path(given)
    folder = BUILD / "test-cache" / SMOLLM2_REPO.split("/")[1]
    missing = [name for name in SMOLLM2_FILES if not (folder / name).exists()]
    if missing and "ZINC_TEST_TRAINED_GGUF" in os.environ:
        pytest.skip("ZINC_TEST_TRAINED_GGUF is set, so SmolLM2 is not downloaded")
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


@pytest.fixture(scope="session")
def smollm2(session_zinc, session_dir, smollm2_folder):
    """smollm2("q4_0", layers=13) is the path of SmolLM2 as zinc converts it."""

    @functools.cache
    def convert(quant="q8_0", layers=None):
        path = session_dir / f"smollm2.{quant}.{layers or 'all'}.gguf"
        cut = ["--layers", layers] if layers else []
        session_zinc("convert", smollm2_folder, path, "--type", quant, *cut)
        return path

    return convert


@pytest.fixture(scope="session")
def shared_data():
    """Other people's vocabularies and templates, which may lie beside the repository."""
    path = REPO.parent / "shared/data"
    if not path.is_dir():
        pytest.skip("the optional third-party test data is not beside the repository")
    return path
