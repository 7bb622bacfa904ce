"""`pping doctor` with no driver, and on the stand-in with each fault."""

import ctypes.util
import json
import sys
from pathlib import Path

import pytest
from harness import nvidia_tool, tool

no_driver = pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a CUDA driver")


def doctor(pping, *flags, env=None):
    env = {"PPING_NVDISASM": str(nvidia_tool("nvdisasm"))} | (env or {})
    result = pping("doctor", "--json", *flags, env=env, status=None)
    diagnosis = json.loads(result.stdout)
    assert result.returncode == (diagnosis["status"] == "failed") and result.stderr == ""
    statuses = {check["status"] for check in diagnosis["checks"]}
    assert diagnosis["status"] == next(worst for worst in ("failed", "degraded", "ok") if worst in statuses)
    assert all(check["found"] and bool(check["fix"]) == (check["status"] != "ok") for check in diagnosis["checks"])
    return diagnosis | {"checks": {check["id"]: check for check in diagnosis["checks"]}}


def simulated(pping, env=None, **profile):
    return doctor(pping, "--simulate", pping.profile(**profile), env=env)


@no_driver
def test_without_a_driver_it_fails_with_the_cure_and_finds_the_wheel(pping):
    wheel = tool("cupti/13.2.*")  # This release crashes when it is called with no driver.
    diagnosis = doctor(pping, env={"PYTHONPATH": str(wheel), "VIRTUAL_ENV": sys.prefix})
    assert (diagnosis["status"], diagnosis["simulated"]) == ("failed", False)
    assert "--gpus all" in diagnosis["checks"]["driver"]["fix"]
    assert f"{wheel}/nvidia/cu13/lib/libcupti.so.13" in diagnosis["checks"]["libcupti"]["found"]
    assert "Still works: `pping demo`" in pping("doctor", status=1).stdout


@pytest.mark.parametrize("way", ["flag", "variable", "loader"])
def test_the_stand_in_is_healthy_and_says_that_it_is_simulated(pping, way):
    flags = ["--simulate", pping.profile()] if way == "flag" else []
    env = {
        "variable": {"PPING_SIMULATE": str(pping.profile())},
        "loader": {"LD_LIBRARY_PATH": pping("lib-path", "--standin").stdout.strip()},
    }.get(way)
    diagnosis = doctor(pping, *flags, env=env)
    assert diagnosis["simulated"]
    for name in ("driver", "gpu", "libcupti", "libcupti_match", "tracing", "sampling", "sampling_with_tracing"):
        assert diagnosis["checks"][name]["status"] == "ok", name
    assert diagnosis["checks"]["libnvperf"]["found"].endswith("/libnvperf_host.so")
    assert diagnosis["checks"]["nvml"]["found"].endswith("with GPM counters")
    assert pping("doctor", *flags, env=env).stdout.startswith("SIMULATED")


@pytest.mark.parametrize(
    ("profile", "name", "status", "words"),
    [
        ({"faults": ["no_permission"]}, "permission", "degraded", "NVreg_RestrictProfilingToAdminUsers=0"),
        ({"faults": ["subscriber_taken"]}, "competing_profiler", "failed", "Nsight Systems is using CUPTI"),
        ({"faults": ["sampling_excludes_tracing"]}, "sampling_with_tracing", "degraded", "returned 14"),
        ({"faults": ["sampling_silences_tracing"]}, "sampling_with_tracing", "degraded", "gave no data"),
        ({"faults": ["zero_stall_reasons"]}, "sampling", "degraded", "0 stall reasons"),
        ({"faults": ["silent_tracing"]}, "tracing", "degraded", "kernels have no times"),
        ({"faults": ["silent_tracing", "no_permission"]}, "tracing", "failed", "gave no data"),
        ({"faults": [{"call": "cuptiPCSamplingEnable", "code": 26}]}, "sampling", "degraded", "dcgmi profile --pause"),
        ({"faults": [{"call": "cuptiGetVersion", "code": 999}]}, "libcupti", "failed", "PPING_CUPTI"),
        ({"cupti_version": 22}, "sampling_with_tracing", "degraded", "12.8 Update 1"),
        (
            {"cupti_version": 22, "faults": [{"call": "cuptiSubscribe", "code": 15}]},
            "libcupti_match",
            "failed",
            "12.4.*",
        ),
        ({"cupti_version": 24, "device": {"compute_capability": [12, 0]}}, "libcupti_match", "failed", "too old"),
        ({"device": {"compute_capability": [7, 0]}}, "gpu", "degraded", "7.5 or later"),
        ({"faults": [{"call": "nvmlInit_v2", "code": 9}]}, "nvml", "degraded", "`utility` driver capability"),
        ({"faults": [{"call": "nvmlDeviceGetHandleByUUID", "code": 6}]}, "nvml", "degraded", "does not list GPU-"),
        ({"device": {"compute_capability": [8, 0]}}, "nvml", "ok", "without GPM"),
        ({"device_count": 0}, "gpu", "failed", "no GPU"),
        ({"device": {"name": "H100 MIG 1g.10gb"}, "faults": ["silent_sampling"]}, "mig", "degraded", "whole GPU"),
        ({"device": {"name": "H100 MIG 1g.10gb"}}, "mig", "ok", "sampling works"),
    ],
)
def test_each_fault_shows_in_its_check(pping, profile, name, status, words):
    diagnosis = simulated(pping, **profile)
    assert diagnosis["checks"][name]["status"] == status and words in str(diagnosis["checks"][name])
    assert (diagnosis["status"] == "failed") == (status == "failed")


def test_the_surroundings_are_checked(pping, tmp_path):
    (tmp_path / "control").touch()
    env = {
        "CUDA_INJECTION64_PATH": "/opt/other/libtool.so",
        "NSYS_PROFILING_SESSION_ID": "1",
        "CUDA_MPS_PIPE_DIRECTORY": str(tmp_path),
        "WSL_DISTRO_NAME": "Ubuntu",
        "PPING_NVDISASM": "/no/nvdisasm",
        "PPING_NVML": "/no/nvml",
        "PPING_MODE": "fast",
        "PPING_PERIOD": "99",
        "PPING_DISABLE": "1",
    }
    checks = simulated(pping, env, faults=["no_permission"])["checks"]
    for name, words in {
        "competing_profiler": ["libtool.so", "NSYS_PROFILING_SESSION_ID"],
        "mps": ["MPS is in use"],
        "wsl": ["WSL"],
        "nvdisasm": ["/no/nvdisasm"],
        "nvml": ["/no/nvml"],
        "variables": ["PPING_MODE", "5 to 31", "PPING_DISABLE"],
    }.items():
        assert checks[name]["status"] == "degraded" and all(word in checks[name]["found"] for word in words), name
    assert checks["tracing"]["status"] == "ok"


def test_a_bad_directory_or_profile_is_named(pping, tmp_path):
    (tmp_path / "file").write_text("[")
    env = {"PPING_RUNTIME_DIR": str(tmp_path / "file"), "PPING_SIMULATE": "absent.json"}
    checks = doctor(pping, env=env)["checks"]
    assert checks["socket_directory"]["status"] == "failed" and "PPING_RUNTIME_DIR" in checks["socket_directory"]["fix"]
    assert "absent.json" in checks["variables"]["found"]
    assert "JSON object" in pping("doctor", "--simulate", Path("file"), status=2).stderr
