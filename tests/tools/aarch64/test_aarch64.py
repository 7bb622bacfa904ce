"""The installed wheel for aarch64, under emulation. `make test-aarch64` builds it and runs these tests."""

import copy
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import test_wheel
from harness import PROGRAMS, ROOT, assert_exact, cubin, kernels, tool

EM_AARCH64, PT_LOAD, LARGEST_PAGE = 183, 1, 64 << 10
ENGINE = """
def attention():
    saxpy(3)
with gpu.capture() as graph:
    reduce()
attention()
graph.instantiate()(5)
"""


@pytest.fixture
def on_x86(pping):
    other = copy.copy(pping)
    other.binary = os.environ["PPING_HOST_BINARY"]
    return other


def test_the_wheel_is_for_aarch64_with_glibc_2_28_and_any_page_size(tmp_path):
    (wheel,) = ROOT.glob("target/aarch64/dist/*-py3-none-manylinux_2_28_aarch64.whl")
    test_wheel.test_all_of_it_runs_on_glibc_2_28(wheel, tmp_path)
    for path in *tmp_path.glob("*.data/scripts/pping"), *tmp_path.glob("runtime/*/*.so*"):
        elf = path.read_bytes()
        machine, table, size, count = struct.unpack_from("<18xH12xQ14xHH", elf)
        segments = [struct.unpack_from("<I44xQ", elf, table + size * index) for index in range(count)]
        assert machine == EM_AARCH64, path
        assert min(alignment for kind, alignment in segments if kind == PT_LOAD) >= LARGEST_PAGE, path


def test_the_demo_shows_sass_from_the_wheels_nvdisasm_and_names_its_call_sites(pping):
    pping.env["PATH"] = os.defpath
    pping("demo", "-o", "capture", timeout=900)
    gemv = kernels(pping.report())["gemv"]
    assert gemv["instructions"][0]["sass"]
    functions = {site["headline"]["function"].split("::")[-1] for site in gemv["call_sites"]}
    assert functions == {"attention", "mlp", "lm_head"}


def test_signed_native_frames_equal_glibcs(pping):
    program, standin = pping.folder / "engine", pping("lib-path", "--standin").stdout.strip()
    headers = [f"-I{folder}" for folder in (PROGRAMS, tool("venv/lib/*/site-packages/nvidia/cu13/include"))]
    options = ["-O2", "-mbranch-protection=standard", "-rdynamic", "-pthread", f"-L{standin}", "-lcuda"]
    subprocess.run(["cc", *headers, Path(__file__).with_name("signed_engine.c"), "-o", program, *options], check=True)
    (site,) = kernels(pping.run([program, cubin()]))["saxpy"]["call_sites"]
    expected = pping.last.stdout.split()
    assert expected[:22] == ["descend"] * 21 + ["serve"]
    for name, frame in zip(expected, site["frames"], strict=True):
        # glibc knows only the names of exported functions.
        assert name in ("?", frame["function"])


def test_the_engine_has_the_page_size_that_was_asked_for(pping):
    assert_exact(pping.run("saxpy(2000)\nprint(os.sysconf('SC_PAGESIZE'))"), {"saxpy": 2000})
    assert pping.last.stdout.strip() == os.environ.get("QEMU_PAGESIZE", "4096")


def test_host_samples_have_python_frames(pping):
    """They have no names of system calls here, because /proc gives the numbers of the emulator's own calls."""
    pping.run("def wait_here():\n    time.sleep(3)\nsaxpy()\nwait_here()")
    functions = pping.report("--host")["host"]["functions"]
    assert "wait_here" in {row["frame"]["function"] for row in functions if row["frame"]}


@pytest.mark.parametrize("writer", ["aarch64", "x86-64"])
def test_a_capture_gives_the_same_report_on_both_processors(pping, on_x86, writer):
    script = pping.script(ENGINE)
    report = pping.run(script) if writer == "aarch64" else on_x86.run([sys.executable, script[1]])
    assert_exact(report, {"saxpy": 3, "reduce": 5})
    assert "attention" in {frame["function"] for frame in kernels(report)["saxpy"]["call_sites"][0]["frames"]}
    assert (on_x86 if writer == "aarch64" else pping).report() == report
