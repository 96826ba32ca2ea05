import pytest

from emulation import Emulated
from soak_models import write_model


@pytest.fixture(scope="session")
def model(session_dir):
    return write_model(session_dir / "faults.gguf", "qwen3")


@pytest.fixture(scope="session")
def ask(model):
    """The arguments for a short greedy answer."""
    return ["run", model, "hello", "-n", 6, "--temp", 0, "-c", 256, "-t", 2]


@pytest.fixture(scope="session")
def answer(session_zinc, ask):
    """What the mock GPU must say too."""
    return session_zinc(*ask, "--backend", "cpu", "-o", "cpu.reference=1").stdout


@pytest.fixture
def gpu(zinc):
    """The real CUDA module, over a stand-in driver whose kernels do nothing."""
    return Emulated(zinc, "sm_89", hollow=1)
