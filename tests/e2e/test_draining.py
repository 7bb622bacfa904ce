"""When the sampler is drained and disabled, and what the report says of the time that this takes."""

import json
import signal

import pytest
from faulty import LAUNCHES, engine_lines, logged, logging, run
from harness import KERNELS, assert_exact, cubin, kernels, notes, wait_until

#: Launches until a line comes on standard input, or for SECONDS. Prints how often.
BUSY = """
import select
launched, end = 0, time.monotonic() + float(os.environ.get("SECONDS", 100))
while time.monotonic() < end and ("SECONDS" in os.environ or not select.select([sys.stdin], [], [], 0)[0]):
    saxpy()
    launched += 1
    time.sleep(0.002)
print(launched)
"""
SPREAD = {"saxpy": {"samples": {hex(16 * index): {"wait": 1} for index in range(60)}}}


def drain_times(pping):
    """The wall times of the drains that had samples, for each process."""
    trace = json.loads(pping("export", "capture", "--format", "chrome", "-o", "-").stdout)
    lanes = {(it["pid"], it["tid"]) for it in trace["traceEvents"] if "when drained" in str(it.get("args"))}
    times = {lane: set() for lane in lanes}
    for event in trace["traceEvents"]:
        if (event.get("pid"), event.get("tid")) in lanes and event["ph"] != "M":
            times[event["pid"], event["tid"]].add(event["ts"] / 1e6)
    return [sorted(own) for own in times.values()]


def test_ranks_drain_rarely_and_at_the_same_moments(pping):
    collector, engines = pping.collect(), []
    for delay in 0, 0.23, 0.41:
        engines.append(pping.engine(f"time.sleep({delay})\n{BUSY}"))
        wait_until(lambda: len(pping.report()["processes"]) == len(engines))
    # Each has its first drain, and then two by the clock.
    wait_until(lambda: min(map(len, drain_times(pping)), default=0) >= 3 and len(drain_times(pping)) == 3)
    times = drain_times(pping)
    for engine in engines:
        engine.resume()
        engine.finish()
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": sum(int(engine.stdout) for engine in engines)})
    assert all(own[-1] - own[-2] > 3.5 for own in times), times
    latest = min(own[-1] for own in times)
    assert all(min(abs(time - latest) for time in own) < 0.1 for own in times), times


@pytest.mark.deadline
def test_all_pcs_come_in_one_call(pping):
    samples = {hex(16 * index): {"wait": 1} for index in range(20_000)}
    body = "scale(); time.sleep(1.5); os._exit(0)"
    faults = ["decoder_race", *logging("cuptiPCSamplingGetData")]
    report = pping.run(body, kernels={"scale": {"samples": samples}}, faults=faults)
    assert report["totals"]["samples"] == 20_000 and len(logged(pping)) == report["overhead"]["drains"]


@pytest.mark.deadline
def test_no_drain_meets_the_decoder_though_new_pcs_keep_coming(pping):
    # Each function is new to the decoder, and each start and stop of the profiler asks for drains.
    body = f"""
        functions = [gpu.Module({str(cubin())!r}).function("saxpy") for _ in range(400)]
        gpu.call("cuProfilerStart")
        for index, function in enumerate(functions):
            function()
            time.sleep(0.01)
            if index % 20 == 0:
                gpu.call("cuProfilerStop"); gpu.call("cuProfilerStart")
    """
    report = pping.run(body, "--capture-range", "cudaProfilerApi", kernels=SPREAD, faults=["decoder_race=50"])
    assert report["totals"]["samples"] == 400 * 60 and report["overhead"]["drains"] >= 4


@pytest.mark.deadline
def test_no_drain_at_an_unload_meets_the_decoder(pping):
    body = f"""
        for index in range(20):
            module = gpu.Module({str(cubin())!r})
            module.function("saxpy")()
            time.sleep(0.013 * (index % 10))
            module.unload()
    """
    report = pping.run(body, kernels=SPREAD, faults=["decoder_race=50"])
    assert report["totals"]["samples"] == 20 * 60 and not report["loss"]["is_lower_bound"]


@pytest.mark.deadline
@pytest.mark.parametrize("faults", [[], ["decoder_race"]])
def test_an_engine_that_is_killed_while_idle_has_lost_nothing(pping, faults):
    collector, engine = pping.collect(), pping.engine("saxpy(5); gpu.pause(); saxpy(7); gpu.pause()", faults=faults)
    for launches in 5, 12:
        engine.paused()
        wait_until(lambda: pping.report()["totals"]["samples"] == 50 * launches)  # noqa: B023
        engine.resume() if launches == 5 else engine.process.kill()
    engine.finish(-signal.SIGKILL)
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": 12})
    assert not pping.report()["loss"]["is_lower_bound"]


@pytest.mark.deadline
@pytest.mark.parametrize("mode", ["both", "sample", "trace"])
def test_a_flush_keeps_all_of_a_process_that_skips_its_exit_handlers(pping, mode):
    body = "saxpy(5); gpu.ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).pping_flush(); os._exit(0)"
    report = pping.run(body, "--mode", mode, faults=["decoder_race"])
    assert_exact(report, {"saxpy": 5}, ["sample", "trace"] if mode == "both" else [mode])
    assert not report["loss"]["is_lower_bound"]


def test_a_capture_range_has_drains_at_its_edges(pping):
    # With drains by the clock alone, one would hold both the start-up's launches and most of the range's.
    body = """
        def work(function, seconds):
            for _ in range(seconds * 100):
                function(); time.sleep(0.01)
        work(saxpy, 2)
        gpu.call("cuProfilerStart"); print(time.time()); work(saxpy, 2)
        gpu.call("cuProfilerStop"); print(time.time()); work(reduce, 1)
    """
    report = pping.run(body, "--capture-range", "cudaProfilerApi")
    # A launch within the last milliseconds before a drain has its samples in the next.
    assert (report["totals"]["launches"], report["totals"]["samples"]) == (200, pytest.approx(200 * 50, rel=0.02))
    start, stop = map(float, pping.last.stdout.split())
    (times,) = drain_times(pping)
    # The first of them is the drain at the start, and the last the one at the stop.
    assert len(times) >= 3 and times[-1] - times[0] == pytest.approx(stop - start, abs=0.6)


STEPS = """
from marks import step
for _ in range(300):
    with step(decode=1):
        saxpy()
        gpu.synchronize()
"""


def test_a_launch_that_waits_for_a_drain_is_the_profilers_pause_and_not_idle_time(pping):
    profile = {"saxpy": KERNELS["saxpy"] | {"duration_ns": 8_000_000}}
    report = pping.run(STEPS, kernels=profile, real_time=True, faults=["drain_blocks_launches=400"])
    overhead, timeline, (decode,) = report["overhead"], report["timeline"], report["steps"]["phases"]
    assert overhead["drains"] >= 2 and overhead["drain_ns"] >= overhead["drains"] * 400e6
    held = [step for step in report["steps"]["each"] if step["held_by_profiler_ns"] > 200e6]
    assert held and all(step["gpu"]["idle_ns"] < 200e6 < step["gpu"]["profiler_ns"] for step in held)
    assert all(step["wall_ns"] == sum(step["gpu"].values()) - step["gpu"]["kernel_ns"] for step in held)
    assert timeline["profiler_ns"] == pytest.approx(overhead["pause_ns"], rel=0.05)
    assert timeline["profiler_ns"] == pytest.approx(decode["per_step"]["profiler_ns"] * 300, rel=0.01)
    assert timeline["wall_ns"] == timeline["compute_ns"] + timeline["profiler_ns"] + timeline["idle_ns"]
    assert timeline["idle_ns"] == sum(cause["time_ns"] for cause in timeline["idle"]["causes"])
    assert timeline["longest_gaps"][0]["duration_ns"] < 200e6
    assert "paused by the profiler" in pping("report", "capture", "--timeline").stdout


def test_a_slow_drain_that_holds_nobody_is_no_pause(pping):
    fault = {"call": "cuptiPCSamplingGetData", "block_ms": 400}
    report = pping.run(BUSY, env={"SECONDS": "2.5"}, faults=[fault])
    assert report["overhead"]["drain_ns"] >= 800e6 and report["overhead"]["pause_ns"] < 100e6


def test_at_exit_sampling_is_disabled_in_its_context_and_before_the_forced_flush(pping):
    watched = logging("cuptiPCSamplingDisable", "cuptiActivityFlushAll")
    assert_exact(run(pping, "disable_deadlocks", "flush_ends_callbacks", "drain_needs_context", *watched), LAUNCHES)
    assert "cuptiPCSamplingDisable" in logged(pping)[:-1]


@pytest.mark.parametrize("mode", ["both", "sample"])
@pytest.mark.parametrize("synchronizes", [False, True])
def test_at_exit_sampling_is_not_disabled_under_a_running_kernel(pping, mode, synchronizes):
    profile = {"saxpy": KERNELS["saxpy"] | {"duration_ns": 60 * 10**9}}
    faults = ["disable_deadlocks", "flush_ends_callbacks", *logging("cuptiPCSamplingDisable")]
    report = pping.run(f"saxpy(); {synchronizes} and gpu.synchronize()", "--mode", mode, kernels=profile, faults=faults)
    assert report["totals"]["samples"] == 50 and len(logged(pping)) == synchronizes


def test_a_silent_sampler_is_reported_and_disabled_only_once_the_gpu_is_idle(pping):
    # The last kernel runs for 2.5 s after the launches have ended.
    body = """
        for _ in range(450):
            saxpy(5); time.sleep(0.01)
        reduce()
        time.sleep(2)
        assert not os.path.exists("calls.log")
        while not os.path.exists("calls.log"):
            time.sleep(0.05)
        saxpy()
    """
    profile = KERNELS | {"reduce": {"duration_ns": 2_500_000_000}}
    report = pping.run(
        body, kernels=profile, real_time=True, faults=["sampler_busy", *logging("cuptiPCSamplingDisable")]
    )
    (line,) = engine_lines(pping)
    assert "Another process may be using" in line and line.removeprefix("pping: ") in notes(report)
    assert kernels(report)["saxpy"]["timed_launches"] == 2251 and len(logged(pping)) == 1


def test_a_short_run_beside_another_sampling_process_is_told_of_it(pping):
    report = run(pping, "sampler_busy")
    assert "is using the GPU's PC sampler" in notes(report) and report["totals"]["timed_launches"] == 150
