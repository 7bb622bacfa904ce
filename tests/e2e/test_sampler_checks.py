"""What is decided before the sampler is enabled: whether it is permitted, and whether its memory fits."""

import json
import subprocess
import sys

import pytest
from faulty import LAUNCHES, WORK, c_library, engine_lines, logged, logging, run, run_beside
from harness import assert_exact, kernels, notes
from serving import Server, install_command, install_engine, install_gpus

GIB = 1 << 30
TELLER = f"#!{sys.executable} -S\nimport os\nprint(os.environ.get('PPING_MODE'))\n"
FIX = "NVreg_RestrictProfilingToAdminUsers=0"


@pytest.mark.parametrize("mode", ["auto", "sample", "both"])
def test_a_late_refusal_does_not_cost_the_tracing(pping, mode):
    report = run(pping, "late_refusal", *logging("cuptiPCSamplingEnable"), flags=["--mode", mode])
    assert_exact(report, LAUNCHES, ["trace"])
    (line,) = engine_lines(pping)
    assert "sampling is off" in line and FIX in line and FIX in notes(report) and logged(pping) == []


def test_nor_does_it_under_the_launcher_for_vllm(pping):
    install_engine(pping)
    server = Server(pping, env={"PPING_SIMULATE": str(pping.profile(device_count=2, faults=["late_refusal"]))})
    server.generate()
    assert FIX in server.stop()
    report = pping.report()
    assert report["source"]["modes"] == ["trace"] and kernels(report)["saxpy"]["timed_launches"] == 16


def test_the_doctor_finds_a_late_refusal(pping):
    diagnosis = json.loads(pping("doctor", "--json", "--simulate", pping.profile(faults=["late_refusal"])).stdout)
    checks = {check["id"]: check for check in diagnosis["checks"]}
    assert (checks["tracing"]["status"], checks["permission"]["status"]) == ("ok", "degraded")
    # This machine has no driver to tell the library, so only a launcher can save the tracing.
    assert FIX in checks["permission"]["fix"] and "PPING_MODE=trace" in checks["permission"]["fix"]


def test_the_doctor_names_another_process_as_a_cause_of_silence(pping):
    diagnosis = json.loads(pping("doctor", "--json", "--simulate", pping.profile(faults=["sampler_busy"])).stdout)
    (sampling,) = [check for check in diagnosis["checks"] if check["id"] == "sampling"]
    assert sampling["status"] == "degraded" and "another process" in sampling["fix"]


#: Gives up every capability before CUDA starts, as a container without them would.
UNPRIVILEGED = """
import ctypes, runpy, sys
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
runpy.run_path(sys.argv[1])
"""


def driver_with(pping, admin_only):
    (pping.folder / "params").write_text(f"ResmanDebugLevel: 4294967295\nRmProfilingAdminOnly: {admin_only}\n")
    return {"LD_PRELOAD": c_library(pping, "driver_parameters"), "PARAMETERS": str(pping.folder / "params")}


@pytest.mark.parametrize(("admin_only", "trial"), [(1, ""), (0, ""), (1, "skip")])
def test_without_a_launcher_the_library_goes_by_the_drivers_rule(pping, admin_only, trial):
    is_refused = admin_only and not trial
    env = driver_with(pping, admin_only) | {"PPING_SAMPLING_TRIAL": trial}
    command = [sys.executable, "-c", UNPRIVILEGED, pping.script(WORK)[1]]
    report, lines = run_beside(pping, command, env=env, faults=["late_refusal"] if is_refused else [])
    assert_exact(report, LAUNCHES, ["trace"] if is_refused else ["sample", "trace"])
    assert [FIX in line for line in lines] == [True] * bool(is_refused)


def test_root_in_a_user_namespace_is_not_taken_for_an_administrator(pping):
    unshare = ["unshare", "--map-root-user"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("unshare is not permitted here")
    engine = pping.engine([*unshare, *pping.script(WORK)], env=driver_with(pping, 1), faults=["late_refusal"])
    said = engine.finish(status=3)
    assert "only within a user namespace" in said and "ended early" not in said


def test_any_program_is_only_traced_on_a_gpu_that_is_nearly_full(pping):
    report = run(pping, device={"memory_bytes": GIB * 3 // 4})
    assert_exact(report, LAUNCHES, ["trace"])
    assert "only 768 MB free" in notes(report)


def mode_given(pping, launcher, *flags, release=None):
    if not (pping.folder / "bin").exists():
        install_command(pping, TELLER)
    if release:
        (pping.folder / f"lib/python3.12/site-packages/vllm-{release}.dist-info").mkdir(parents=True)
    before = ["run", "-o", "capture", "--", "vllm"] if launcher == "run" else ["vllm"]
    result = pping(*before, "serve", *flags, env={"PPING_OUTPUT": "capture"})
    assert ("not sampled" in result.stderr) == (result.stdout == "trace\n")
    return result.stdout.strip()


@pytest.mark.parametrize(
    "flags",
    [
        ["--kv-cache-memory=61234567890"],
        ["--kv-cache-memory-bytes", "57G"],
        ["--kv_cache_memory_bytes", "61.2g"],
        ["--kv-cache-mem", "2G"],
        ["--config", "whole.yaml"],
        ["--config", "short.yaml"],
        ["--num-gpu-blocks-override", "30000"],
    ],
    ids=" ".join,
)
def test_a_kv_cache_of_a_fixed_size_may_fill_the_gpu(pping, flags):
    (pping.folder / "whole.yaml").write_text("kv_cache_memory_bytes: 57G\n")
    (pping.folder / "short.yaml").write_text("kv-cache-memory: 61234567890\n")
    assert mode_given(pping, "vllm", "m", *flags, release="0.36.0") == "trace"


@pytest.mark.parametrize(("cache", "mode"), [("40G", "None"), ("50G", "trace"), ("43.5g", "None"), ("5e10", "trace")])
def test_a_fixed_cache_is_added_to_the_weights_of_a_local_model(pping, cache, mode):
    """Three quarters of 80 GB, less the sampler's half and the weights' 16, leave 43 GiB."""
    (pping.folder / "model").mkdir()
    for shard in "ab":
        with open(pping.folder / f"model/{shard}.safetensors", "wb") as file:
            file.truncate(8 * GIB)
    assert mode_given(pping, "vllm", "model", "--kv-cache-memory", cache) == mode


@pytest.mark.parametrize(
    ("release", "flags", "mode"),
    [
        ("0.36.0", [], "None"),
        ("0.36.0", ["--kv-cache-metrics"], "None"),
        ("0.32.1", [], "trace"),
        (None, ["--enable-extensible-kv-cache"], "None"),
        ("0.36.0", ["--no-enable-extensible-kv-cache"], "trace"),
        ("0.36.0", ["--config", "off.yaml"], "trace"),
        ("0.36.0", ["--enable-elastic-ep"], "trace"),
        ("0.36.0", ["--kv-transfer-config", '{"kv_connector": "NixlConnector"}'], "trace"),
    ],
    ids=str,
)
def test_an_extensible_cache_makes_room_for_the_sampler(pping, release, flags, mode):
    (pping.folder / "off.yaml").write_text("enable-extensible-kv-cache: false\n")
    assert mode_given(pping, "vllm", "m", "--gpu-memory-utilization", "0.99", *flags, release=release) == mode


@pytest.mark.parametrize(("flag", "mode"), [("--gpu-memory-utilization=0.99", "trace"), ("--port=1", "None")])
def test_run_makes_the_same_check(pping, flag, mode):
    assert mode_given(pping, "run", "m", flag) == mode
    assert ("not sampled" in notes(pping.report())) == (mode == "trace")


@pytest.mark.parametrize(("flag", "mode"), [("--kv-cache-memory=70G", "trace"), ("--gpu=1", "None")])
def test_another_program_is_checked_only_for_vllms_flags_in_full(pping, flag, mode):
    install_command(pping, TELLER)
    (pping.folder / "bench.py").write_text(TELLER)
    assert pping("run", "-o", "capture", "--", sys.executable, "bench.py", flag).stdout == f"{mode}\n"


@pytest.mark.parametrize(("free", "mode"), [(81089, "None"), (45000, "None"), (41000, "trace")])
def test_other_processes_on_the_gpu_are_allowed_for(pping, free, mode):
    install_command(pping, TELLER)
    install_gpus(pping, f'$(case "$1" in *free) echo {free};; *) echo 81559;; esac)')
    assert mode_given(pping, "vllm", "m", "--gpu-memory-utilization=0.5") == mode
