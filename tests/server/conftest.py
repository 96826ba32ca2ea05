import contextlib
import itertools

import pytest

from harness import Zinc
from serving import Server, small_model


@contextlib.contextmanager
def starter(folder):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(*args, **options):
            log = folder / f"server-{next(numbers)}.log"
            server = Server(Zinc.at_home(folder / "home"), log, *args, **options)
            stack.callback(server.close)
            return server

        yield start


@pytest.fixture
def serve(tmp_path):
    """serve(ARGUMENTS) starts a server that lasts for the test."""
    with starter(tmp_path) as start:
        yield start


@pytest.fixture(scope="session")
def serve_shared(tmp_path_factory):
    """The same for the session."""
    with starter(tmp_path_factory.mktemp("servers")) as start:
        yield start


@pytest.fixture(scope="session")
def model(session_dir):
    return small_model(session_dir / "small.gguf")


@pytest.fixture(scope="session")
def server(serve_shared, model):
    """For tests that depend neither on its cache nor on its counters."""
    return serve_shared(model, "-c", 256)
