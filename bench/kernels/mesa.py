"""Mesa's Vulkan drivers on no-op devices, which compile for a chip and execute nothing."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SUITES = ("trixie", "trixie-backports")
PACKAGES = ["mesa-vulkan-drivers", "mesa-drm-shim"]
PACKAGES += ["libjansson4", "libpcre2-8-0", "libcurl4t64", "libedit2"]  # to match its C library


class Chip(NamedTuple):
    driver: str  # the start of its manifest's name
    shim: str
    env: dict[str, str]
    matrix_layout: int  # what the check of its matrices would find, if it could execute


def radeon(name: str, layout: int) -> Chip:
    return Chip("radeon_icd", "libamdgpu_noop_drm_shim.so", {"AMDGPU_GPU_ID": name}, layout)


def arc(device: str) -> Chip:
    return Chip("intel_icd", "libintel_noop_drm_shim.so", {"INTEL_STUB_GPU_DEVICE_ID": device}, 1)


CHIPS = {
    "rdna2": radeon("navi21", 0),
    "rdna3": radeon("navi31", 1),
    "rdna4": radeon("gfx1201", 2),
    "b580": arc("e20b"),
    "a770": arc("56a0"),
}


class Mesa:
    """Debian 13's Mesa, unpacked into a folder on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.libraries = folder / "root/usr/lib/x86_64-linux-gnu"
        if not (folder / "unpacked").exists():
            print(f"Unpacking Mesa into {folder}", file=sys.stderr)
            self.list_packages()
            self.unpack_drivers()
            self.build_intel_shim()
            (folder / "unpacked").touch()

    def apt(self, *arguments: str, cwd: str | None = None) -> None:
        places = {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "empty", "Cache": "cache"}
        places |= {"State::lists": "lists", "State::status": "status"}
        options = [f"-oDir::{key}={self.folder / name}" for key, name in places.items()]
        subprocess.run(["apt-get", "-qq", *options, *arguments], cwd=cwd, check=True)

    def list_packages(self) -> None:
        query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
        mirrors = subprocess.check_output(query, text=True).split()
        if not mirrors:
            sys.exit("apt knows no Debian mirror; run this on Debian, after apt-get update")
        for name in ("lists/partial", "cache/archives/partial", "empty"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / "status").touch()
        source = f"[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirrors[0]}"
        lines = [f"deb {source} {suite} main\n" for suite in SUITES]
        lines += [f"deb-src {source} {SUITES[-1]} main\n"]
        (self.folder / "sources.list").write_text("".join(lines))
        self.apt("update")

    def unpack_drivers(self) -> None:
        only = ["--download-only", "--no-install-recommends"]
        self.apt("install", "-y", *only, "-t", SUITES[-1], *PACKAGES)
        for package in (self.folder / "cache/archives").glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, self.folder / "root"], check=True)

    def build_intel_shim(self) -> None:
        """Debian ships no no-op device for Intel, so it is built from Mesa's source."""
        utilities = ["vma", "hash_table", "set", "ralloc", "simple_mtx", "futex"]
        sources = [f"src/util/{name}.c" for name in [*utilities, "u_call_once"]]
        sources += ["src/drm-shim/device.c", "src/drm-shim/drm_shim.c"]
        sources += ["src/c11/impl/threads_posix.c", "src/c11/impl/time.c"]
        sources += ["src/intel/tools/intel_noop_drm_shim.c"]
        replaced = ["xf86drm.h", "util/u_debug.h", "common/intel_gem.h"]
        replaced += ["dev/intel_device_info.h", "dev/intel_device_info_serialize.h"]
        system = ["PTHREAD", "STRUCT_TIMESPEC", "ENDIAN_H", "MEMFD_CREATE", "LINUX_FUTEX_H"]
        parts = ["include", "src/util", "src/c11", "src/drm-shim", "src/intel/tools"]
        with tempfile.TemporaryDirectory() as work:
            self.apt("source", "--download-only", "-t", SUITES[-1], "mesa", cwd=work)
            (archive,) = Path(work).glob("mesa_*.orig.tar.?z")
            unpack = ["tar", "xf", archive.name, "--strip-components=1", "--wildcards"]
            subprocess.run([*unpack, *(f"*/{part}" for part in parts)], cwd=work, check=True)
            for name in replaced:
                header = Path(work, "replaced", name)
                header.parent.mkdir(parents=True, exist_ok=True)
                header.touch()
            command = ["cc", "-w", "-shared", "-fPIC", "-O1", "-DNDEBUG", "-D_GNU_SOURCE"]
            command += ["-fvisibility=hidden", "-ffunction-sections", "-Wl,--gc-sections,-z,defs"]
            command += [f"-DHAVE_{name}" for name in system]
            command += ["-include", str(HERE / "intel_shim.h"), "-Ireplaced", "-Iinclude", "-Isrc"]
            command += [*sources, "-o", str(self.libraries / CHIPS["b580"].shim)]
            subprocess.run(command, cwd=work, check=True)

    def launcher(self, chip: Chip) -> tuple[list[str], dict[str, str]]:
        """Returns the words to put before a command, and its environment."""
        words = [str(self.libraries / "ld-linux-x86-64.so.2")]
        words += ["--library-path", str(self.libraries)]
        words += ["--preload", str(self.libraries / chip.shim)]
        manifests = self.folder / "root/usr/share/vulkan/icd.d"
        driver = {"VK_DRIVER_FILES": str(next(manifests.glob(f"{chip.driver}*.json")))}
        return words, os.environ | chip.env | driver
