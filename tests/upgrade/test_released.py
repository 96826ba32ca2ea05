"""What each release offered to programs is still there. upgrade_surface.py recorded the JSON files
here, from the releases' own builds.

A release's home folder is opened in catalog/test_companions.py, its saved chats in
page/test_saved.py, and a module that has only its headers in abi/test_third_party.py.
"""

import json
from itertools import groupby
from pathlib import Path

import pytest

from serving import small_model
from upgrade_surface import DEFAULTS, record

RELEASES = sorted(Path(__file__).parent.glob("*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def test_its_flags_settings_and_fields_remain(zinc, tmp_path, released):
    """A field that was null or empty may have gained a value, and a command's flag may have become
    that of a setting."""
    now = record(zinc, tmp_path)
    flags = {word.partition(":")[2] for word in now["settings"].split()}
    missing = {}
    for name in released.keys() - {DEFAULTS}:
        have = set(now[name].split())
        have |= flags | {x[:i] for x in have for i, c in enumerate(x) if c in ":.["}
        missing[name] = set(released[name].split()) - have
    assert {name: words for name, words in missing.items() if words} == {}


def test_an_ini_file_with_all_its_settings_opens(zinc, tmp_path, released):
    lines = ["version = 1"]
    for section, settings in groupby(released[DEFAULTS].split(), lambda x: x.partition(".")[0]):
        lines += [f"[{section}]", *(x.partition(".")[2] for x in settings)]
    assert len(lines) > 40
    (ini := tmp_path / "zinc.ini").write_text("\n".join(lines))
    run = ["run", small_model(tmp_path / "m.gguf"), "hi", "-n", 8, "--temp", 0, "--backend", "cpu"]
    done = zinc(*run, "--config", ini)
    assert done.stdout == zinc(*run).stdout != "" and "warning(" not in done.stderr
