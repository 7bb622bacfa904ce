"""The self-test with real PyTorch, Triton, Transformers and ncu, on the stand-in driver and runtime."""

import json
import os
import subprocess

import pytest
from harness import ROOT, TOOLS, missing, nvidia_tool
from selftests import archive_of, findings_of

ENVIRONMENT = TOOLS / "engine/selftest"
PYTHON_PARTS = ["triton", "pytorch", "model", "model_times", "model_overhead", "model_ncu"]
BATCH = 8
PRODUCT_NS = 20_000
PRODUCTS = [f"nvjet_sm90_tst_{tile}_v_bz_TNT" for tile in ("64x8_64x16_4x1", "256x8_64x6_2x1")]


def selftest(pping, *flags, status=0, env=None, **profile):
    if not (ENVIRONMENT / "installed").exists():
        missing(ENVIRONMENT)
    product = {"duration_ns": PRODUCT_NS, "samples": {"0x0": {"long_scoreboard": 9, "selected": 1}}}
    # Without real time the simulated GPU runs ahead of the clock, and torch.profiler drops all its kernels.
    profile = pping.profile(real_time=True, kernels=dict.fromkeys(PRODUCTS, product), **profile)
    variables = {
        "PPING_SIMULATE": str(profile),
        # The first test of each size compiles the model, and the later ones find it.
        "ENGINE_CACHE": str(pping.folder.parent / "compiled"),
        "VIRTUAL_ENV": str(ENVIRONMENT),
        "PATH": f"{TOOLS / 'engine/nsight/bin'}:{os.environ['PATH']}",
        "PPING_NVDISASM": str(nvidia_tool("nvdisasm")),
    }
    command = [ROOT / "tests/engine/simulate", ENVIRONMENT, pping.binary, "selftest", "--budget", "2h", *flags]
    result = subprocess.run(
        [*command, "--time-limit", "10m"], cwd=pping.folder, env=pping.env | variables | (env or {})
    )
    assert result.returncode == status
    files = archive_of(pping.folder)
    verdict = json.loads(files["verdict.json"])
    assert verdict["verdict"] == "simulated"
    return verdict, findings_of(verdict), files


def assert_the_model_is_right(findings, layers):
    assert findings["model"]["outcome"] == "ok" and findings["model"]["facts"]["logits_unchanged"]
    # A layer has seven projections, and the head is one more.
    products = 7 * layers + 1
    # The program launches two steps directly before its first marked one. A drain that has both is shared out by time.
    sampled_steps = findings["model"]["facts"]["samples"] / (10 * products)
    assert sampled_steps == pytest.approx(findings["model"]["facts"]["steps"], abs=2)

    assert findings["model_times"]["outcome"] == "ok"
    for mode in ("trace", "auto"):
        kernels = findings["model_times"]["facts"][mode]["kernels"]
        for tool in ("pping", "torch_profiler"):
            rows = [row[tool] for label, row in kernels.items() if label.startswith("cuBLAS bf16")]
            assert sum(row["launches"] for row in rows) == products
            assert sum(row["time_ns"] for row in rows) == pytest.approx(products * PRODUCT_NS, rel=0.01)
        assert kernels[next(label for label in kernels if "split-KV" in label)]["pping"]["launches"] == layers

    overhead = findings["model_overhead"]["facts"]
    assert set(overhead) == {"rounds", "off", "sample", "trace", "auto"}
    for mode in ("off", "sample", "trace", "auto"):
        rate = overhead[mode]["tokens_per_second"]
        # No step ends before its products do.
        assert rate["low"] < rate["mean"] < rate["high"] and 0 < rate["mean"] < BATCH * 1e9 / (products * PRODUCT_NS)

    assert "failed to connect to the CUDA driver" in findings["model_ncu"]["answer"]
    assert all(findings[name]["answer"].startswith("Simulated.") for name in PYTHON_PARTS[2:])


def test_every_python_part_runs_on_the_small_model(pping):
    verdict, findings, files = selftest(pping, "--only", ",".join(PYTHON_PARTS))
    assert verdict["environment"]["python"].startswith("3.12.")
    assert verdict["environment"]["packages"] == {"torch": "2.11.0", "transformers": "5.17.0", "triton": "3.6.0"}
    assert findings["triton"]["outcome"] == findings["pytorch"]["outcome"] == "ok"
    assert_the_model_is_right(findings, layers=2)
    # The one misuse of CUPTI is torch.profiler's own.
    assert {name for name, text in files.items() if b"stand-in violation" in text} <= {"logs/model-torch-profiler.log"}


def test_ncu_is_shown_exactly_the_launches_of_one_step(pping):
    """In place of ncu, pping keeps what the program launches between cudaProfilerStart and cudaProfilerStop."""
    ncu = pping.folder / "bin/ncu"
    ncu.parent.mkdir()
    ncu.write_text(f"""#!/bin/sh
        [ "$1" = --version ] && exec echo Version 1
        while [ "$1" != --export ]; do shift; done
        shift 2
        exec {pping.binary} run -o for-ncu --mode trace --capture-range cudaProfilerApi -- "$@"
    """)
    ncu.chmod(0o755)
    _, _, files = selftest(pping, "--only", "model_ncu", env={"PATH": f"{ncu.parent}:{os.environ['PATH']}"})
    ours = json.loads(files["captures/model-layer-auto/report.json"])
    per_step = {kernel["name"]: kernel["launches"] / ours["steps"]["count"] for kernel in ours["kernels"]}
    assert {kernel["name"]: kernel["launches"] for kernel in pping.report(capture="for-ncu")["kernels"]} == per_step
    assert sum(per_step.get(name, 0) for name in PRODUCTS) == 8


def test_a_mode_that_loses_records_fails_the_model_checks(pping):
    verdict, findings, _ = selftest(
        pping, "--only", "model,model_times", status=1, faults=["sampling_silences_tracing"]
    )
    assert verdict["failed_checks"] == ["model", "model_times"]
    assert findings["model_times"]["facts"]["trace"]["holds"]
    assert "In mode auto, 0 of" in findings["model_times"]["answer"] and "NVDISASM" not in findings["model"]["answer"]


def test_a_model_that_fails_by_itself_is_skipped_with_its_error(pping):
    _, findings, files = selftest(pping, "--only", "model,model_overhead", device={"memory_bytes": 1 << 20})
    for finding in findings.values():
        assert finding["outcome"] == "skipped" and "OutOfMemoryError" in finding["answer"]
    assert b"Traceback" in files["logs/model-torch-profiler.log"]


def test_the_whole_self_test_at_full_size(pping):
    _, findings, _ = selftest(pping, "--full-size")
    unanswered = {name: it for name, it in findings.items() if it["outcome"] not in ("ok", "answered")}
    assert unanswered.keys() == {"model_ncu", "overflow", "subscribers"}
    # The stand-in's buffer overflows only under a fault, and this PyTorch brings CUPTI 13.0.
    assert "did not overflow" in unanswered["overflow"]["answer"]
    assert "needs CUPTI 13.3" in unanswered["subscribers"]["answer"]
    # As Llama 3.2 1B has.
    assert findings["model"]["facts"]["weights"] == 1_235_814_400
    assert_the_model_is_right(findings, layers=16)
    (archive,) = pping.folder.glob("*.tar.gz")
    assert archive.stat().st_size < 16 << 20
