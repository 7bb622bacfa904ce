"""PC sampling while modules come and go, buffers overflow and calls are refused."""

import shutil

import pytest
from accounting import assert_accounted
from faulty import LAUNCHES, cupti_functions, engine_lines, logged, logging, run, scaled
from harness import assert_exact, cubin, kernels, notes, wait_until

SAMPLING_CALLS = [name for name in cupti_functions() if name.startswith("cuptiPCSampling")]
FIXES = {35: ["no permission", "CAP_SYS_ADMIN", "NVreg_RestrictProfilingToAdminUsers=0"], 26: ["another tool", "dcgmi"]}


def test_modules_that_come_and_go_are_drained_safely_and_keep_their_samples(pping):
    """https://github.com/leon-hf/pping-lang/blob/9202dff1931ad780eb47300cf6253eb003a9fc9d/src/pping_lang/native/README.md"""
    body = f"""
        import threading
        def churn():
            gpu.call("cuCtxSetCurrent", gpu.context)
            for index in range(1000):
                module = gpu.Module([{str(cubin("basic.sm_80"))!r}, {str(cubin("basic.sm_120"))!r}][index % 2])
                module.function("saxpy")(1 + index % 2)
                module.unload()
                time.sleep(0.001)
        thread = threading.Thread(target=churn)
        thread.start()
        thread.join()
    """
    report = pping.run(body, faults=["module_race=100", "colliding_cubins"])
    assert_exact(report, {"saxpy": 1500})
    variants = [(row["launches"], row["samples"], row["samples_estimated"]) for row in report["kernels"][0]["variants"]]
    assert variants == [(1000, 50_000, False), (500, 25_000, False)]
    assert report["overhead"]["engine_wait_ns"] > 0


def test_loading_code_that_starves_the_draining_is_reported(pping):
    """https://github.com/leon-hf/pping-lang/blob/9202dff1931ad780eb47300cf6253eb003a9fc9d/src/pping_lang/native/README.md"""
    # A library that is never used becomes no module, so there is no callback in which to drain instead.
    body = f"""
        import select
        image = open({str(cubin())!r}, "rb").read()
        launched = 0
        while not select.select([sys.stdin], [], [], 0.01)[0]:
            gpu.call("cuLibraryUnload", gpu.made("cuLibraryLoadData", image, None, None, 0, None, None, 0))
            saxpy()
            launched += 1
        print(launched)
    """
    collector, engine = pping.collect(), pping.engine(body, faults=["module_race=100"])
    wait_until(lambda: "could not be read" in notes(pping.report()), seconds=60)
    engine.resume()
    assert engine.finish() == ""
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": int(engine.stdout)})


def test_the_sampler_starts_once_and_is_never_stopped_under_load(pping):
    """https://github.com/leon-hf/pping-lang/blob/9202dff1931ad780eb47300cf6253eb003a9fc9d/src/pping_lang/engine_pcs.py"""
    body = """
        import select
        for _ in range(2):
            print("paused", flush=True)
            while not select.select([sys.stdin], [], [], 0.01)[0]:
                gpu.call("cuProfilerStart"); saxpy(5); gpu.call("cuProfilerStop"); saxpy(5)
            sys.stdin.readline()
            time.sleep(1.1)
        saxpy()
        gpu.pause()
        sys.exit(3)
    """
    watched = [f"cuptiPCSampling{verb}" for verb in ("Enable", "Start", "Stop", "Disable")]
    collector, engine = pping.collect(), pping.engine(body, faults=logging(*watched))
    engine.paused()
    for order in ("start", "stop"):
        pping("ctl", order, "--socket", pping.folder / "socket")
    engine.resume()
    engine.paused()
    pping.complete(collector)
    collector = pping.collect()
    wait_until(lambda: '"engines": 1' in pping("ctl", "status", "--json", "--socket", pping.folder / "socket").stdout)
    engine.resume()
    engine.paused()
    assert logged(pping) == ["cuptiPCSamplingEnable"]
    engine.finish(status=3)
    pping.complete(collector)
    assert logged(pping) == ["cuptiPCSamplingEnable", "cuptiPCSamplingDisable"]
    report = pping.report()
    assert report["totals"]["samples"] == 50 * report["totals"]["launches"] > 0


def test_idle_time_is_reported_as_idle_and_not_as_a_fault(pping):
    """https://github.com/leon-hf/pping-lang/blob/9202dff1931ad780eb47300cf6253eb003a9fc9d/src/pping_lang/engine_pcs.py"""
    report = pping.run("saxpy(5)\nfor _ in range(2):\n    time.sleep(1.1); saxpy(5)")
    assert_exact(report, {"saxpy": 15})
    assert "sampl" not in notes(report) and not report["loss"]["is_lower_bound"]
    timeline = report["timeline"]
    assert (timeline["compute_ns"], timeline["unknown_ns"]) == (15 * 12_000, 0) and timeline["idle_ns"] > 2.19e9


def test_a_backlog_of_twenty_buffers_is_delivered_whole(pping):
    """https://github.com/leon-hf/pping-lang/blob/9202dff1931ad780eb47300cf6253eb003a9fc9d/CHANGELOG.md"""
    # The library's buffer holds 4,096 records. At the usual scale the stand-in fills only a part of it.
    per_call = scaled(50, 4096)
    samples = {hex(16 * index): {"wait": 1 + index % 2} for index in range(20 * per_call)}
    faults = [f"backlog={per_call}", *logging("cuptiPCSamplingGetData")]
    report = pping.run("scale(2); gpu.synchronize()", kernels={"scale": {"samples": samples}}, faults=faults)
    assert (report["totals"]["samples"], report["loss"]["samples"]) == (2 * 30 * per_call, 0)
    assert len(logged(pping)) >= 20 and not report["loss"]["is_lower_bound"]


def test_sampling_goes_on_after_a_passing_overflow_and_the_gap_is_stated(pping):
    """https://github.com/parca-dev/parcagpu/commit/d5551e46662696d0d71213b6d9c45326964c4e49"""
    body = f"saxpy(5); gpu.Module({str(cubin())!r}).unload(); reduce(5)"
    report = pping.run(body, faults=["passing_overflow=1"])
    assert (kernels(report)["saxpy"]["samples"], kernels(report)["reduce"]["samples"]) == (0, 50)
    assert "overflowed" in notes(report) and report["loss"]["is_lower_bound"]


@pytest.mark.parametrize(
    ("fault", "flags", "cause"),
    [
        ("permanent_overflow=1", [], "the hardware buffer overflowed"),
        ("hardware_buffer_breaks_get_data", ["--hardware-buffer", "1G"], "--hardware-buffer is set"),
    ],
)
def test_a_lasting_overflow_ends_sampling_after_a_few_tries_but_not_tracing(pping, fault, flags, cause):
    """https://github.com/parca-dev/parcagpu/commit/d5551e46662696d0d71213b6d9c45326964c4e49"""
    # Each unload asks for a drain.
    body = f"for _ in range(50):\n    saxpy(2); gpu.Module({str(cubin())!r}).unload()\ntime.sleep(1)"
    report = pping.run(body, *flags, faults=[fault, *logging("cuptiPCSamplingGetData")])
    assert report["kernels"][0]["time_ns"]["total"] == 100 * 12_000 and report["loss"]["is_lower_bound"]
    (line,) = engine_lines(pping)
    assert "sampling has stopped" in line and cause in line and line.removeprefix("pping: ") in notes(report)
    assert len(logged(pping)) <= 10


def test_the_hardware_buffer_is_left_alone_unless_asked(pping):
    """https://github.com/leon-hf/pping-lang/blob/9202dff1931ad780eb47300cf6253eb003a9fc9d/CHANGELOG.md"""
    assert_exact(run(pping, "hardware_buffer_breaks_get_data"), LAUNCHES)


def test_the_whole_table_of_stall_reasons_is_read_after_enabling(pping):
    """https://forums.developer.nvidia.com/t/pc-sampling-api-when-to-call-cuptipcsamplinggetnumstallreasons/355451"""
    stalls = {f"reason_{index}": index for index in range(1, 101)} | {"wait": 7}
    report = pping.run("scale()", kernels={"scale": {"samples": {"0x10": stalls}}})
    assert report["totals"]["stalls"] == stalls


@pytest.mark.parametrize("mode", ["auto", "sample"])
def test_without_stall_reasons_sampling_is_disabled_and_tracing_goes_on(pping, mode):
    """https://forums.developer.nvidia.com/t/pc-sampling-api-when-to-call-cuptipcsamplinggetnumstallreasons/355451"""
    report = run(pping, "zero_stall_reasons", *logging(*SAMPLING_CALLS), flags=["--mode", mode])
    assert_exact(report, LAUNCHES, ["trace"])
    (line,) = engine_lines(pping)
    assert "no stall reasons" in line and "no stall reasons" in notes(report)
    assert logged(pping) == ["cuptiPCSamplingEnable", "cuptiPCSamplingGetNumStallReasons", "cuptiPCSamplingDisable"]
    assert report["totals"]["samples"] is None


@pytest.mark.parametrize("code", FIXES)
@pytest.mark.parametrize("call", SAMPLING_CALLS)
def test_a_refusal_of_any_sampling_call_gets_one_message_with_its_cure(pping, call, code):
    """https://github.com/triton-lang/triton/issues/4868"""
    report = run(pping, {"call": call, "code": code, "log": "calls.log"})
    assert {name: row["timed_launches"] for name, row in kernels(report).items()} == LAUNCHES
    assert_accounted(report, LAUNCHES)
    assert 1 <= len(logged(pping)) <= 6
    said = [note for note in report["source"]["notes"] if call in note]
    if call == "cuptiPCSamplingGetConfigurationAttribute":
        # It only reads settings back, so nothing is lost with it.
        return assert_exact(report, LAUNCHES)
    (message,) = said
    assert all((word in message) == (code == fixed) for fixed, words in FIXES.items() for word in words)
    assert engine_lines(pping) == ([] if call == "cuptiPCSamplingDisable" else [f"pping: {message}"])


@pytest.mark.parametrize("code", FIXES)
def test_a_refusal_that_surfaces_on_the_first_call_after_enabling_gets_the_same_message(pping, code):
    """https://github.com/triton-lang/triton/issues/4868"""
    run(pping, *logging(*cupti_functions()))
    calls = logged(pping)
    position = calls.index("cuptiPCSamplingEnable") + 1
    shutil.rmtree(pping.folder / "capture")
    fault = {"call": calls[position], "code": code, "nth": calls[: position + 1].count(calls[position])}
    assert_exact(run(pping, fault), LAUNCHES, ["trace"])
    (line,) = engine_lines(pping)
    assert all(word in line for word in FIXES[code])


@pytest.mark.parametrize("mode", ["auto", "sample"])
def test_without_permission_every_mode_traces(pping, mode):
    """https://github.com/triton-lang/triton/issues/4868"""
    report = run(pping, "no_permission", flags=["--mode", mode])
    assert_exact(report, LAUNCHES, ["trace"])
    (line,) = engine_lines(pping)
    assert all(word in line and word in notes(report) for word in FIXES[35])
