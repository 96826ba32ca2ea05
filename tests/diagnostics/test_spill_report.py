"""The spill report's reading of assembly. The listings have the form of Mesa 26.1's."""

import pytest

import spills

RADV = """
BB0:
scratch_store_b32 off, v1, off ; dc690000
BB1:
ds_load_b128 v[0:3], v8
BB2:
v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], v[0:7]
{inner}
s_cbranch_scc1 BB2 ; bfa201e5
s_cbranch_execz BB3
global_load_b128 v[0:3], v4, s[0:1]
BB3:
s_branch BB1
BB4:
{copying}
s_cbranch_scc0 BB4
s_endpgm
"""
ANV = """
send(16) nullUD g74UD g71UD 0x42000504 a0.2<0>UD
ugm MsgDesc: ( store, a32, d32, V1, L1STATE_L3MOCS dst_len = 0, src0_len = 1, ss )
LABEL1:
send(16) g2UD g8UD nullUD 0x02203500 0x00000000
slm MsgDesc: ( load, a32, d32, V4, L1STATE_L3MOCS dst_len = 4, src0_len = 1 flat )
LABEL2:
dpas.8x8(16) g10<1>F g10<1,1,0>F g20<1,1,0>HF g30<1,1,0>HF { align1 WE_all 1H };
{inner}
(+f0.0) while(16) JIP:  LABEL2 { align1 1H };
(+f0.0) break(16) JIP:  LABEL3 UIP:  LABEL3 { align1 1H };
send(16) g2UD g8UD nullUD 0x02203580 0x00000000
ugm MsgDesc: ( load, a64, d32, V4, L1STATE_L3MOCS dst_len = 4, src0_len = 2 flat )
LABEL3:
while(16) JIP:  LABEL1 { align1 1H };
LABEL4:
{copying}
while(16) JIP:  LABEL4 { align1 1H };
"""
CHIPS = {
    "rdna3": (
        RADV,
        "scratch_load_b32 v1, off, off",
        "VGPRs: 256; Spilled SGPRs: 0; Spilled VGPRs: 1; LDS size: 40960; Subgroups per SIMD: 4",
        "4/16 waves",
    ),
    "b580": (
        ANV,
        "send(1) g3UD g9UD nullUD\nugm MsgDesc: ( load, a32, d32, V16, transpose, ss )",
        "Spills: 1; Max dispatch width: 16; Max live registers: 300; Workgroup Memory Size: 40960",
        "6/8 threads",  # three blocks of 16 threads fit in 128 KiB, over 8 engines
    ),
}


def describe(chip, listing):
    spec = "gemm THREADS=256"
    log = [f"pipeline {spec}; {CHIPS[chip][2]}", f"pipeline unused THREADS=1; {CHIPS[chip][2]}"]
    log += [f"listing 7 is {spec}", *(f"listing 7: {line}" for line in listing.splitlines())]
    log += [f"launch {spec}"] * 2
    (pipeline,) = spills.read_log("".join(f"info(module): {line}\n" for line in log))
    return spills.describe(chip, pipeline)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("place", ["inner", "copying", "neither"])
def test_only_a_spill_in_a_hot_loop_fails(chip, place):
    listing, fill, _, occupancy = CHIPS[chip]
    for name in ("inner", "copying"):
        listing = listing.replace(f"{{{name}}}", fill if name == place else "")
    lines, fails = describe(chip, listing)
    assert fails == (place == "inner") and occupancy in lines[1]
    inner = "3 instructions, 1 spill, 1 matrix" if fails else "2 instructions, 1 matrix"
    assert lines[2:] == ["    loop: 4 instructions, 1 shared, 1 global", f"      loop: {inner}"]


@pytest.mark.parametrize("chip", CHIPS)
def test_spills_that_cannot_be_found_are_no_pass(chip):
    with pytest.raises(SystemExit, match="cannot read"):
        describe(chip, "nop")
