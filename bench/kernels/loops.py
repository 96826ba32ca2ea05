"""Finds the loops in RADV's and ANV's assembly, and counts their instructions by kind."""

import re
from collections import Counter
from dataclasses import dataclass

LABEL = re.compile(r"(BB\d+|LABEL\d+):")
JUMP = re.compile(r"(?:s_c?branch\w* |while\(\d+\)\s+JIP:\s+)(BB\d+|LABEL\d+)")
# The first pattern that matches names an instruction's kind.
KINDS = {
    "spill": r"^scratch_|^ds_\w+_addtid|MsgDesc:.*\bss \)|MsgDesc:.*scratch",
    "matrix": r"^v_s?wmma|^dpas",
    "dot": r"^v_(dual_)?dot|^dp4a",
    "multiply": r"^v_(dual_|pk_)?(fma|mac|mad|mul)\w*_(f16|f32|mix)|^(mad|mul)\S*\s+\S+>H?F\b",
    "shared": r"^ds_|slm MsgDesc",
    "global": r"^(global|buffer|flat)_(load|store|atomic)|ugm MsgDesc: \( (load|store|atomic)",
}
ARITHMETIC = ("matrix", "dot", "multiply")
# A loop with fewer of those only counts, copies or reduces.
LEAST_HOT_ARITHMETIC = 8


@dataclass
class Loop:
    depth: int  # 0 for a loop that is in no other
    counts: Counter[str]  # by kind, without the loops inside it
    hot: bool  # it, with the loops inside it, does a kernel's arithmetic


def instructions(listing: list[str]) -> tuple[list[str], dict[str, int]]:
    """Returns the instructions without their predicates, and the position of each label."""
    found: list[str] = []
    labels = {}
    for line in map(str.strip, listing):
        if label := LABEL.match(line):
            labels[label[1]] = len(found)
        elif "MsgDesc" in line and found:  # ANV describes a send on the line after it
            found[-1] += f" {line}"
        elif re.match(r"[a-z(]", line):
            found.append(re.sub(r"^\(\S+\) ", "", line))
    return found, labels


def kind_of(instruction: str) -> str:
    return next((kind for kind, text in KINDS.items() if re.search(text, instruction)), "other")


def analyse(listing: list[str]) -> tuple[Counter[str], list[Loop]]:
    """Returns the whole listing's counts, and its loops in the order in which they start."""
    code, labels = instructions(listing)
    kinds = [kind_of(instruction) for instruction in code]
    ends: dict[int, int] = {}  # a loop may have several jumps back to its start
    for at, instruction in enumerate(code):
        if (jump := JUMP.match(instruction)) and labels.get(jump[1], at + 1) <= at:
            ends[labels[jump[1]]] = at + 1
    spans = [range(start, end) for start, end in sorted(ends.items())]
    loops = []
    for span in spans:
        inner = {at for other in spans if other != span and other.start in span for at in other}
        arithmetic = sum(kinds[at] in ARITHMETIC for at in span)
        loops.append(
            Loop(
                depth=sum(other != span and span.start in other for other in spans),
                counts=Counter(kinds[at] for at in span if at not in inner),
                hot=arithmetic >= LEAST_HOT_ARITHMETIC or any(kinds[at] == "matrix" for at in span),
            )
        )
    return Counter(kinds), loops
