"""Compiles a Metal kernel for this machine, against the metal_stdlib beside this file.

usage: compile_msl.py SOURCE [LIBRARY [relaxed]]

Without LIBRARY it only checks the source. ZINC_TEST_KERNELS names a folder that keeps libraries,
and STAND_IN_PLANT=OLD=>NEW edits the source first, to show that a test can fail."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLANG = shutil.which("clang-14") or shutil.which("clang")
DIALECT = ["-x", "clcpp", "-cl-std=clc++1.0", "-cl-no-stdinc", "-nostdinc", f"-I{HERE}"]
DIALECT += ["-cl-single-precision-constant"]
DIALECT += ["-Werror", "-Wglobal-constructors", "-Wno-pass-failed", "-Wno-unknown-attributes"]
CODE = ["-O1", "-march=native", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC", "-shared"]
CODE += ["-fno-unroll-loops", "-nostdlib", "-Wl,-Bsymbolic"]
# What MTLMathModeRelaxed allows.
RELAXED = ["-fassociative-math", "-freciprocal-math", "-fno-signed-zeros", "-ffp-contract=fast"]
RELAXED += ["-Wno-overriding-t-option", "-Wno-unknown-warning-option"]

# What launch.c passes for each attribute of a kernel's parameters.
ARGUMENTS = {
    "buffer(0)": "*(constant Arguments *)bytes",
    "threadgroup_position_in_grid": "uint3(at[0], at[1], at[2])",
    "threadgroups_per_grid": "uint3(at[3], at[4], at[5])",
    "simdgroup_index_in_threadgroup": "at[6] / 32",
    "thread_index_in_simdgroup": "at[6] % 32",
}
ENTRY = """
extern "C" ulong stand_in_argument_bytes() {{ return sizeof(Arguments); }}
extern "C" ulong stand_in_shared_bytes() {{ return sizeof(Shared); }}
extern "C" void stand_in_entry(ulong bytes, ulong shared, const thread uint *at) {{
    main0({}, (threadgroup Shared *)shared);
}}
"""
SHARED = re.compile(r"^    threadgroup ((?:\w+|spvUnsafeArray<.*>) (\w+)(?:\[.*\])?;)$", re.M)
# Metal wants an address space on every pointer and reference, and this dialect does not.
SPACELESS = re.compile(
    r"(?:[(,;{]|^) *(?:const )?(?:half|float|u?int|u?long|[A-Z][a-z]+)\d? [*&]\w", re.M
)


def adapt(source: str) -> str:
    """Adds an entry point, and gathers the threadgroup variables in a struct."""
    if planted := os.environ.get("STAND_IN_PLANT"):
        old, new = planted.split("=>")
        source = source.replace(old, new)
    if found := SPACELESS.search(source):
        sys.exit(f"error: a pointer or reference has no address space: {found[0]}")
    before, parameters, body = re.split(r"\nkernel void main0\((.*?\]\])\)", source, flags=re.S)
    members = " ".join(declaration for declaration, _ in SHARED.findall(body))
    body = SHARED.sub(r"    threadgroup auto &\2 = stand_in_shared->\2;", body)
    # Constructors are macros for functions here, so they can make no constant and name no type.
    before = re.sub(r"(constant \w+ _\d+ = )[a-z]+\d\((.*)\);", r"\1{\2};", before)
    before = re.sub(r"([a-z]+)(\d) \(&", r"vec<\1, \2> (&", before)
    before = re.sub(r"constant uint3 gl_WorkGroupSize .*", "", before)
    before = re.sub(
        r"(constant spvUnsafeArray.* = )spvUnsafeArray<.*>\((.*)\);", r"\1{\2};", before
    )
    before = before.replace("vec<bool, N>", "vec<uchar, N>")  # in an overload that is not called
    arguments = ", ".join(ARGUMENTS[name] for name in re.findall(r"\[\[(.*?)\]\]", parameters))
    parameters = re.sub(r" \[\[.*?\]\]", "", parameters) + ", threadgroup Shared *stand_in_shared"
    kernel = f"struct Shared {{ {members} }}; static void main0({parameters})"
    return f"{before}\n{kernel}{body}{ENTRY.format(arguments)}"


def main() -> int:
    source = adapt(Path(sys.argv[1]).read_text())
    command = [str(CLANG), *DIALECT, "-"]
    if len(sys.argv) < 3:
        return subprocess.run([*command, "-fsyntax-only"], input=source, text=True).returncode
    code = CODE + RELAXED if "relaxed" in sys.argv[3:] else CODE
    everything = source + (HERE / "metal_stdlib").read_text() + " ".join(DIALECT + code)
    folder, library = os.environ.get("ZINC_TEST_KERNELS"), Path(sys.argv[2])
    kept = Path(folder or library.parent) / hashlib.sha256(everything.encode()).hexdigest()
    if kept.exists():
        shutil.copy(kept, library)
        return 0
    done = subprocess.run([*command, *code, "-o", str(library)], input=source, text=True)
    if folder and done.returncode == 0:
        kept.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(library, f"{kept}.{os.getpid()}")).rename(kept)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
