"""A zinc that has only the modules that a test installs."""

import shutil

import pytest

from harness import Zinc, mock_module

GREEDY = ["--raw", "--temp", 0, "-n", 8, "-o", "cpu.reference=1"]


@pytest.fixture
def zinc(tmp_path):
    """A copy of the executable, away from the real modules."""
    isolated = Zinc.at_home(tmp_path / "home")
    (tmp_path / "bin").mkdir()
    isolated.path = shutil.copy(isolated.path, tmp_path / "bin/zinc")
    return isolated


@pytest.fixture
def install(tmp_path):
    def copy(*names, folder="backends"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copy(mock_module(name), tmp_path / folder)
        return tmp_path / folder / f"libzinc_{names[0]}.so"

    return copy


@pytest.fixture
def run(zinc, tiny_model):
    return lambda *flags, **options: zinc("run", tiny_model(), "hello", *GREEDY, *flags, **options)


@pytest.fixture(scope="module")
def answer(session_zinc, tiny_model):
    return session_zinc("run", tiny_model(), "hello", *GREEDY, "--backend", "cpu").stdout
