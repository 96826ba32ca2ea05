"""Today's headers keep every number, offset and type of those in v1/, which are never edited."""

import hashlib
import re
import shutil
import subprocess

import pytest

from harness import REPO

FROZEN = sorted((REPO / "tests/abi/v1").glob("*.h"))
FROZEN_SHA256 = "cc95c2f663372cc3a946ccea9cc45b4fda8bdfcbf6ee06270f544e8291a20474"


def assertions():
    """C that compiles only against headers that are compatible with the frozen ones."""
    text = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in FROZEN), flags=re.S)
    numbers = re.findall(r"\b(ZN_\w+) = (\w+)", text) + re.findall(
        r"#define (ZN_\w+) (\w+)\n", text
    )
    claims = [f"{name} == {value}" for name, value in numbers]
    lines = [f"#include <{path.name}>" for path in FROZEN]
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.S):
        lines.append(f"struct v1_{name} {{{body}}};")
        old, fields = f"struct v1_{name}", []
        for declaration in body.split(";"):
            function = re.findall(r"\(\*(\w+)\)\(", declaration)
            fields += function or re.findall(r"(\w+)(?:\[\d+\])?(?:,|$)", declaration)
        for field in fields:
            types = [f"__typeof__((({side} *)0)->{field})" for side in (old, name)]
            claims.append(f"offsetof({old}, {field}) == offsetof({name}, {field})")
            claims.append(f"__builtin_types_compatible_p({', '.join(types)})")
        if fields[0] != "size":
            claims.append(f"sizeof({old}) == sizeof({name})")
    lines += re.findall(r"^typedef \w+ zn_\w+;|^#define ZN_\w+ \".*\"", text, re.M)
    lines.append("const zn_module *zinc_module_entry(const zn_host *host);")
    return "\n".join(lines + [f'_Static_assert({claim}, "{claim}");' for claim in claims]) + "\n"


def complaints(folder):
    command = ["cc", "-fsyntax-only", "-Werror", f"-I{folder}", "-xc", "-"]
    return subprocess.run(command, input=assertions(), capture_output=True, text=True).stderr


def test_the_frozen_headers_are_untouched():
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in FROZEN))
    assert digest.hexdigest() == FROZEN_SHA256


def test_todays_headers_are_compatible():
    assert complaints(REPO / "backends/abi") == ""


CHANGES = {
    "renumbered": ("ZN_OP_GLU = 5", "ZN_OP_GLU = 50", "ZN_OP_GLU == 5"),
    "swapped": ("n_inputs, n_outputs, n_attrs", "n_outputs, n_inputs, n_attrs", "n_inputs)"),
    "retyped": ("uint64_t timeout_ns", "uint32_t timeout_ns", "->wait"),
    "a fixed struct grown": ("double value;", "double value, more;", "sizeof(zn_attr)"),
    "grown at the end": ("uint32_t features;", "uint32_t features, more;", ""),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_break_is_noticed_and_growth_is_allowed(tmp_path, change):
    old, new, says = CHANGES[change]
    header = shutil.copytree(FROZEN[0].parent, tmp_path / "abi") / "zinc_module.h"
    header.write_text(header.read_text().replace(old, new))
    said = complaints(header.parent)
    assert says in said if says else said == ""
