import re

import pytest

from harness import golden_tokens
from variants import Variant


@pytest.fixture(scope="session")
def small_model(session_dir):
    return Variant.of("qwen3").write(session_dir / "emulated-small.gguf")


@pytest.fixture
def tokens(tmp_path):
    """tokens(3) is a file with that many of the goldens' tokens."""

    def write(count, architecture=""):
        path = tmp_path / "tokens.txt"
        path.write_text(
            " ".join(re.findall(r"\d+", golden_tokens(architecture).read_text())[:count])
        )
        return path

    return write
