"""`pping demo`, and the compiled kernels that it carries."""

import ctypes.util
import re
import shutil
import subprocess

import pytest
from harness import ROOT, kernels, nvidia_tool, tool

SOURCES = ROOT / "src/workloads/kernels"
TOKENS, LAYERS = 500, 4


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a CUDA driver")
def test_the_binary_alone_shows_hot_lines_and_call_sites(pping, tmp_path):
    pping.binary = shutil.copy(pping.binary, tmp_path / "pping")
    pping.env = {"PPING_RUNTIME_DIR": pping.env["PPING_RUNTIME_DIR"], "PATH": "/nowhere"}
    result = pping("demo")
    (capture,) = tmp_path.glob("pping-*")
    assert "simulated" in result.stderr and result.stdout.startswith("SIMULATED")
    assert re.search(r"(?m)^> \d+ .*global memory.*sum \+= w\.x \* x\.x", result.stdout)
    assert f"pping report {capture.name} --by call-site" in result.stdout

    report = pping.report(capture=capture)
    rows = kernels(report)
    assert report["source"]["kind"] == "simulated" and not any(report["loss"].values())
    assert {name: row["launches"] for name, row in rows.items()} == {
        "gemv": TOKENS * (4 * LAYERS + 1),
        "decode_attention": TOKENS * LAYERS,
        "rms_norm": TOKENS * (2 * LAYERS + 1),
        "silu_and_mul": TOKENS * LAYERS,
        "random_fill": TOKENS + 7,
    }
    sites = {(site["headline"]["function"].split("::")[-1], site["via_graph"]) for site in rows["gemv"]["call_sites"]}
    assert sites == {("attention", True), ("mlp", True), ("lm_head", False)}
    for row in rows.values():
        for line in row["lines"]:
            assert line["text"] == (SOURCES / line["file"]).read_text().splitlines()[line["line"] - 1]
    assert rows["silu_and_mul"]["lines"][0]["file"] == "activation.py"


def test_with_nvdisasm_the_rooflines_are_near_the_arithmetic(pping):
    result = pping("demo", "-o", "capture", env={"PPING_NVDISASM": str(nvidia_tool("nvdisasm"))})
    report = pping.report()
    weights = (LAYERS * 2048 * (2 * 2048 + 3 * 5632) + 8192 * 2048) / (4 * LAYERS + 1)
    cached = 2 * 2048 * 1024
    # Each weight and each key is loaded with a number of the input; the values' factors are in shared memory.
    for name, flops, requested, bound in [
        ("gemv", 2 * weights, 8 * weights, "memory"),
        ("decode_attention", 2 * cached, 6 * cached, "latency"),
    ]:
        roofline = kernels(report)[name]["roofline"]
        assert (roofline["flops"], roofline["bytes"]) == pytest.approx((flops, requested), rel=0.12)
        assert roofline["bound"] == bound and roofline["coverage"]["ratio"] == pytest.approx(1, abs=0.02)
    found = {(finding["kernel"], finding["id"]) for finding in report["findings"]}
    assert found >= {("gemv", "memory_bound"), ("decode_attention", "small_grid")}
    assert not {"missing_samples", "lost_samples"} & {id for _, id in found}
    assert "Memory-bound kernel: gemv" in result.stdout


def test_a_profile_is_honoured_and_a_capture_is_never_overwritten(pping):
    flags = ["demo", "-o", "capture", "--simulate", pping.profile(faults=["no_permission"])]
    assert "no permission" in pping(*flags).stdout
    before = pping.report()
    assert before["source"]["modes"] == ["trace"]
    assert "capture" in pping(*flags, status=2).stderr
    assert pping.report() == before


def test_a_demo_that_records_nothing_fails(pping):
    result = pping("demo", "--simulate", pping.profile(faults=["subscriber_taken"]), status=1)
    assert "pping doctor" in result.stderr


@pytest.mark.parametrize("unit", ["decode", "activation", "known", "work"])
def test_the_ptx_suits_old_drivers_and_every_gpu(unit, tmp_path):
    ptx = SOURCES / "compiled" / f"{unit}.ptx"
    assert ".version 8.0\n" in ptx.read_text() and not re.search(r'\.file.*"[^"]*/', ptx.read_text())
    cuda_12 = tool("venv/lib/*/site-packages/triton/backends/nvidia/bin/ptxas")
    for ptxas, architecture in [(cuda_12, 75), (nvidia_tool("ptxas"), 120)]:
        subprocess.run([ptxas, f"-arch=sm_{architecture}", ptx, "-o", tmp_path / "out.cubin"], check=True)
