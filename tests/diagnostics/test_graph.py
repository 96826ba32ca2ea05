"""--graph-report and --graph-dot, against the generator's own account of its models."""

import json
import re
import shutil
import subprocess
from collections import Counter

import pytest

import synth_gguf as synth

TOP = """name node_count edge_count root_count leaf_count max_depth critical_path_node_count
critical_path_edge_count max_parallel_width assumed_decode_seq_len hardware total_read_bytes
total_write_bytes total_weight_bytes total_bytes total_flops depth_widths op_counts critical_path
hotspots nodes edges summary"""
NODE = """id name op dependency_count dependent_count depth is_root is_leaf is_on_critical_path
layer_index domain workgroups threads_per_workgroup total_workgroups read_bytes write_bytes
weight_bytes total_bytes flops arithmetic_intensity estimated_bandwidth_time_us
bandwidth_ceiling_pct bottleneck requires_host_sync bottleneck_reason note op_type quant rows
cols"""
HOTSPOT = """id name op layer_index estimated_share_pct estimated_bandwidth_time_us total_bytes
flops bottleneck bottleneck_reason"""
CPU = ["--backend", "cpu"]


@pytest.fixture
def export(tmp_path):
    def run(zinc, *args):
        zinc(*args, "--graph-report", tmp_path / "g.json", "--graph-dot", tmp_path / "g.dot")
        return json.loads((tmp_path / "g.json").read_text())

    return run


def of_type(report, op):
    return [node for node in report["nodes"] if node["op_type"] == op]


@pytest.mark.parametrize("architecture", ["qwen3", "qwen35moe", "gemma4e"])
def test_the_report_agrees_with_the_model_and_with_itself(hollow, tiny_model, export, architecture):
    report = export(hollow(), "-m", tiny_model(architecture), "-c", 100)
    nodes = report["nodes"]
    assert set(TOP.split()) <= set(report) and all(set(NODE.split()) <= set(x) for x in nodes)
    assert all(set(HOTSPOT.split()) == set(x) for x in report["hotspots"])
    assert report["assumed_decode_seq_len"] == 100

    model = synth.PRESETS[f"tiny-{architecture}"]
    matrices = [t for t in synth.tensors(model) if t.std and "conv1d" not in t.name]
    _, flops = synth.token_cost(model, matrices)
    assert sum(x["flops"] for x in of_type(report, "dmmv")) == flops
    for x in of_type(report, "dmmv"):
        columns = x["cols"] + x["name"].endswith("ssm_alpha")  # which has a bias
        assert x["weight_bytes"] == 4 * x["rows"] * columns * (x["experts_used"] or 1)
        assert x["quant"] == "f32" and re.fullmatch("matvec|precise|mixture_(up|down)", x["kernel"])
    for total in ("read", "write", "weight"):
        assert report[f"total_{total}_bytes"] == sum(x[f"{total}_bytes"] for x in nodes)
    heaviest = sorted(nodes, key=lambda x: -x["total_bytes"])[:16]
    assert [x["id"] for x in report["hotspots"]] == [x["id"] for x in heaviest]

    edges = [(x["from_id"], x["to_id"]) for x in report["edges"]]
    for x in nodes:
        before = [nodes[a]["depth"] for a, b in edges if b == x["id"]]
        assert (x["depth"], x["dependency_count"]) == (max(before, default=-1) + 1, len(before))
        assert x["dependent_count"] == sum(a == x["id"] for a, _ in edges)
    assert (report["root_count"], report["leaf_count"]) == (1, 1)
    path = [x["id"] for x in report["critical_path"]]
    assert len(path) == report["max_depth"] + 1 and set(zip(path, path[1:], strict=False)) <= set(
        edges
    )
    assert report["depth_widths"] == [
        n for _, n in sorted(Counter(x["depth"] for x in nodes).items())
    ]
    assert {x["op"]: x["count"] for x in report["op_counts"]} == Counter(x["op"] for x in nodes)
    assert {x["layer_index"] for x in nodes} == {None, *range(model.layers)}
    assert all(x["domain"] == "gpu_compute" and x["total_workgroups"] for x in nodes)


def test_attention_reads_its_window_or_the_whole_context(zinc, small, export):
    report = export(zinc, "run", small("windowed"), *CPU, "-c", 100)
    assert [x["flops"] for x in of_type(report, "flash_attn")] == [4 * 128 * n for n in (24, 100)]
    near, far = (x["read_bytes"] for x in of_type(report, "flash_attn"))
    assert far - near == (100 - 24) * 2 * 64 * 2


def test_hardware_is_what_the_device_reports_or_null(hollow, small, export):
    hardware = export(hollow(processors=128), "-m", small())["hardware"]
    assert round(hardware["bandwidth_gbps"]) == 1008
    assert (hardware["compute_units"], hardware["wave_size"]) == (128, 32)
    report = export(hollow(), "-m", small(), *CPU)
    assert report["hardware"]["bandwidth_gbps"] is None
    keys = ("workgroups", "estimated_bandwidth_time_us", "bandwidth_ceiling_pct")
    assert all(x[key] is None and x["kernel"] for x in report["nodes"] for key in keys)


def test_a_dry_run_has_the_launches_of_a_real_one(hollow, small, export):
    flags = ["run", small("hybrid"), "--raw", "-c", 64, "-n", 1]
    dry = export(hollow(), "-m", small("hybrid"), "-c", 64)
    assert export(hollow(), *flags, "a") == dry
    recorded = re.findall(r"as (\d+) launches", hollow()(*flags, "a", "--debug").stderr)
    assert sum(map(int, recorded)) == dry["summary"]["launches"]


def test_nodes_that_are_left_to_the_cpu(isolated, small, export):
    report = export(isolated("mock"), "-m", small(), "-o", "mock.decline_op=1")
    (embed,) = of_type(report, "embed")
    assert embed["domain"] == "cpu_host" and embed["note"].startswith("left to the CPU: ")
    assert embed["requires_host_sync"] and embed["bottleneck"] == "host_sync"
    assert report["summary"]["launches"] is None


def test_a_piped_prompt_is_still_answered(zinc, small, tmp_path):
    command = ["run", small(), *CPU, "--raw", "--temp", 0, "-n", 4]
    done = zinc(*command, "--graph-dot", tmp_path / "g.dot", stdin="hello")
    assert done.stdout == zinc(*command, "hello").stdout and (tmp_path / "g.dot").exists()


@pytest.mark.parametrize("path", ["/dev/full", "/nowhere/g.json"])
def test_a_file_that_cannot_be_written(zinc, small, path):
    assert f"cannot write {path}" in zinc.error("-m", small(), *CPU, "--graph-report", path)


def test_the_dot_file(zinc, small, export, tmp_path):
    report = export(zinc, "-m", small(), *CPU)
    head, *body, tail = (tmp_path / "g.dot").read_text().splitlines()
    assert (head, tail) == ("digraph zinc_decode {", "}") and "  rankdir=LR;" in body
    boxes = [m for x in body if (m := re.fullmatch(r'  n(\d+) \[label="[^"]+"(.*)\];', x))]
    arrows = [m for x in body if (m := re.fullmatch(r"  n(\d+) -> n(\d+)(.*);", x))]
    assert len(body) == 4 + len(boxes) + len(arrows) and len(boxes) == report["node_count"]
    assert [{"from_id": int(m[1]), "to_id": int(m[2])} for m in arrows] == report["edges"]
    assert [int(m[1]) for m in boxes if "red" in m[2]] == [x["id"] for x in report["critical_path"]]
    assert sum("red" in m[3] for m in arrows) == report["critical_path_edge_count"]


def tool(name, *args):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return subprocess.check_output([name, *args], text=True)


def test_graphviz_draws_it(zinc, small, export, tmp_path):
    report = export(zinc, "-m", small(), *CPU)
    assert tool("dot", "-Tsvg", tmp_path / "g.dot").count('class="node"') == report["node_count"]


def test_the_jq_lines_of_the_originals_guide(zinc, small, export, tmp_path):
    export(zinc, "-m", small(), *CPU)
    assert json.loads(tool("jq", ".summary", tmp_path / "g.json"))["architecture"] == "qwen3"
    query = '.nodes[] | select(.op_type == "dmmv") | {name, quant, rows, cols}'
    lines = tool("jq", "-c", query, tmp_path / "g.json").splitlines()
    assert '{"name":"blk.1.ffn_down","quant":"f32","rows":128,"cols":96}' in lines
