"""Keeping only a part: cudaProfilerApi, --steps and `pping ctl`."""

import json

import pytest
from harness import assert_exact, kernels, notes, wait_until

THREE_RANGES = """
def forward():
    saxpy(2)
with gpu.capture() as graph:
    forward()
replay = graph.instantiate()
for times in (1, 10, 100):
    replay(7); scale(5)
    gpu.call("cuProfilerStart")
    replay(times); reduce(times)
    gpu.call("cuProfilerStop")
saxpy(9)
"""
STEPS = """
from marks import step
scale()
for number in range(1, 101):
    with step(decode=1):
        saxpy(number)
    reduce()
"""


@pytest.mark.parametrize("end, kept", [("stop", [1]), ("repeat:2", [1, 10]), ("repeat", [1, 10, 100])])
def test_the_profiler_api_keeps_its_ranges(pping, end, kept):
    report = pping.run(THREE_RANGES, "--capture-range", "cudaProfilerApi", "--capture-range-end", end)
    assert_exact(report, {"saxpy": 2 * sum(kept), "reduce": sum(kept)})
    assert [row["launches"] for row in report["capture_ranges"]] == [3 * times for times in kept]
    assert all(row["from_ns"] <= row["to_ns"] for row in report["capture_ranges"])
    assert_exact(pping.report("--range", len(kept)), {"saxpy": 2 * kept[-1], "reduce": kept[-1]})

    saxpy = kernels(report)["saxpy"]
    assert (saxpy["samples_estimated"], kernels(report)["reduce"]["samples_estimated"]) == (True, end != "repeat")
    assert saxpy["lines"], "a module from before the range is still known"
    assert "forward" in [frame["function"] for frame in saxpy["call_sites"][0]["frames"]]


def test_without_the_flag_the_profiler_api_changes_nothing(pping):
    report = pping.run(THREE_RANGES)
    assert_exact(report, {"saxpy": 273, "reduce": 111, "scale": 15})
    assert report["capture_ranges"] == []


@pytest.mark.parametrize("variable", [None, "PPING_STEPS", "PROFILE_START_STOP"])
def test_steps_are_kept_by_number(pping, variable):
    wanted = "30-40, 10-20,66,99-"
    report = pping.run(STEPS, *([] if variable else ["--steps", wanted]), env={variable: wanted} if variable else None)
    numbers = [*range(10, 21), *range(30, 41), 66, 99, 100]
    # What is launched after a step is kept if the range goes on.
    assert_exact(report, {"saxpy": sum(numbers), "reduce": 10 + 10 + 2})
    assert [step["number"] for step in report["steps"]["each"]] == numbers
    assert [row["opened_by"] for row in report["capture_ranges"]] == [
        "steps 10-20",
        "steps 30-40",
        "step 66",
        "steps 99-",
    ]
    assert_exact(pping.report("--range", "3"), {"saxpy": 66})


def test_a_range_that_never_opens_is_explained(pping):
    report = pping.run("saxpy(5)", "--capture-range", "cudaProfilerApi")
    assert report["kernels"] == [] and "never called cudaProfilerStart" in notes(report)


def test_a_bad_variable_is_ignored_and_a_bad_flag_refused(pping):
    report = pping.run("saxpy(5)", env={"PPING_STEPS": "20-10"})
    assert_exact(report, {"saxpy": 5})
    assert "PPING_STEPS" in notes(report)
    assert "repeat:N" in pping("collect", "--capture-range-end", "repeat:0", status=2).stderr


@pytest.mark.parametrize("trigger", ["manual", "none"])
def test_ctl_opens_and_closes_a_range_that_can_be_reported_at_once(pping, trigger):
    def ctl(*words, status=0):
        return pping("ctl", *words, "--socket", pping.folder / "socket", status=status)

    collector = pping.collect("--capture-range", trigger, "--capture-range-end", "stop")
    engine = pping.engine("scale(4); gpu.pause(); saxpy(10); gpu.pause(); reduce(6)")
    engine.paused()
    assert "no range" in ctl("stop", status=1).stderr
    ctl("start")
    assert "already open" in ctl("start", status=1).stderr
    assert json.loads(ctl("status", "--json").stdout)["ranges"]["1"]["to"] is None
    engine.resume()
    engine.paused()
    assert "--range 1" in ctl("stop").stderr
    assert kernels(pping.report("--range", "1"))["saxpy"]["launches"] == 10
    if trigger == "manual":
        assert "no further range" in ctl("start", status=1).stderr
    engine.resume()
    engine.finish()
    pping.complete(collector)
    assert_exact(pping.report("--range", "1"), {"saxpy": 10})
    assert_exact(pping.report(), {"saxpy": 10} | ({} if trigger == "manual" else {"scale": 4, "reduce": 6}))
    assert "no collector answers" in ctl("status", status=2).stderr


def test_ctl_finds_the_collector_of_a_run(pping):
    own = {"PPING_RUNTIME_DIR": str(pping.folder / "runtime"), "PPING_NVDISASM": "/no/nvdisasm"}
    assert "no collector is running" in pping("ctl", "status", env=own, status=2).stderr
    flags = ["-o", "capture", "--simulate", pping.profile(), "--capture-range", "manual"]
    run = pping.start([pping.binary, "run", *flags, "--", *pping.script("gpu.pause()")], own)
    assert run.stdout.readline() == "paused\n"
    assert "waiting for a range" in pping("ctl", "status", env=own).stdout
    run.communicate("\n", timeout=60)


@pytest.mark.parametrize("is_same_engine", [True, False])
def test_a_range_outlives_a_killed_collector_but_not_its_engine(pping, is_same_engine):
    collector = pping.collect("--capture-range", "manual")
    engine = pping.engine("gpu.pause(); saxpy(10)")
    engine.paused()
    wait_until(lambda: pping.report()["processes"])
    pping("ctl", "start", "--socket", pping.folder / "socket")
    collector.kill()
    collector.wait()
    if not is_same_engine:
        engine.process.kill()
    collector = pping.collect("--capture-range", "manual")
    if is_same_engine:
        engine.resume()
    (engine if is_same_engine else pping.engine("saxpy(10)")).finish()
    pping.complete(collector)
    assert [row["launches"] for row in pping.report()["capture_ranges"]] == [10 if is_same_engine else 0]
