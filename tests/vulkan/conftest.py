"""Machines whose only Vulkan driver is lavapipe: the one in .env, or else the system's."""

from pathlib import Path

import pytest

from harness import BUILD, REPO, Zinc

PREFIX = REPO / ".env"


@pytest.fixture(scope="session")
def lavapipe_env(session_dir):
    if not (BUILD / "backends/libzinc_vk.so").exists():
        pytest.skip("the Vulkan module was not built")
    for prefix, libraries in [(PREFIX, "lib"), (Path("/usr"), "lib/*-linux-gnu")]:
        drivers = list(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))
        names = ["libvulkan.so.1", "libVkLayer_khronos_validation.so"]
        found = [path for name in names for path in prefix.glob(f"{libraries}/{name}")]
        if drivers and len(found) >= len(names):
            break
    else:
        pytest.skip("lavapipe or the validation layer is not installed")
    # The prefix's other libraries would shadow the system's.
    folder = session_dir / "vulkan"
    folder.mkdir()
    for path in found:
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    return {
        "VK_DRIVER_FILES": str(drivers[0]),
        "VK_ADD_LAYER_PATH": str(prefix / "share/vulkan/explicit_layer.d"),
        "LD_LIBRARY_PATH": str(folder),
        "LP_NATIVE_VECTOR_WIDTH": "128",  # the quickest to compile
        "MESA_SHADER_CACHE_DIR": str(BUILD / "test-cache/mesa"),
    }


@pytest.fixture
def lavapipe(zinc, lavapipe_env):
    path = f"{PREFIX / 'bin'}:{zinc.env['PATH']}" if PREFIX.exists() else zinc.env["PATH"]
    return Zinc(zinc.path, zinc.env | lavapipe_env | {"PATH": path})


@pytest.fixture
def disguised(lavapipe):
    """disguised(devices="id") is the same behind disguise.c, which lists the settings."""

    def make(**settings):
        env = {f"DISGUISE_{key.upper()}": str(value) for key, value in settings.items()}
        env["DISGUISE_LOADER"] = lavapipe.env["LD_LIBRARY_PATH"] + "/libvulkan.so.1"
        env["LD_LIBRARY_PATH"] = f"{BUILD / 'tests/disguise'}:{lavapipe.env['LD_LIBRARY_PATH']}"
        return Zinc(lavapipe.path, lavapipe.env | env)

    return make
