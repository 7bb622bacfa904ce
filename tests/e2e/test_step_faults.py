"""Lost records, restarts and clock steps give no wrong time. The engines time themselves on the monotonic clock."""

import json
import signal
import time

import pytest
from harness import kernels, notes, wait_until
from wall_clock import HOUR, SECOND, WallClock

# Each step keeps the GPU busy for 10 ms. `longest` is the most from the end of one step to the end of the next.
SERVER = (
    WallClock.STEP_CLOCK
    + """
import json, marks
began = ended = time.monotonic_ns()
steps = longest = 0
def milestone(event, **more):
    marks.annotate(requests=[{"id": "a", "event": event, "time": time.time_ns(), **more}])
def serve(count, within=lambda: None):
    global steps, longest, ended
    for _ in range(count):
        with marks.step(decode=1):
            marks.annotate(step={"ids": ["a"], "decode": [1]})
            saxpy()
            within()
            gpu.synchronize()
        steps, longest, ended = steps + 1, max(longest, time.monotonic_ns() - ended), time.monotonic_ns()
def pause():
    # It serves on until the test goes on.
    import select
    print("paused", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        serve(1)
    sys.stdin.readline()
def tell():
    print(json.dumps({"steps": steps, "longest": longest, "total": time.monotonic_ns() - began}))
"""
)
PROFILE = {"real_time": True, "kernels": {"saxpy": {"duration_ns": 10_000_000}}}
# The engine reads its clock a little after the library does.
SLACK = 50_000_000


def assert_times_are_true(report, truth):
    (decode,) = report["steps"]["phases"]
    assert 9_000_000 < decode["wall_ns"]["min"] <= decode["wall_ns"]["max"] <= truth["longest"] + SLACK
    assert report["steps"]["count"] == truth["steps"]
    timeline = report["timeline"]
    assert timeline["wall_ns"] <= truth["total"]
    assert timeline["idle_ns"] <= truth["total"] - truth["steps"] * 10_000_000 + SLACK
    saxpy = kernels(report)["saxpy"]["time_ns"]
    assert (saxpy["min"], saxpy["max"]) == (10_000_000, 10_000_000)


def the_request(pping):
    return json.loads(pping("requests", "capture", "--id", "a", "--json").stdout)["capture"]["request"]


def test_steps_in_a_full_ring_are_counted_and_have_no_time(pping):
    # Annotations fill the ring at once, and within a step, so that its end is the first that is lost.
    body = """
def fill():
    for _ in range(1600):
        marks.annotate_bytes(b"{}".ljust(16_000))
    marks.push("a"); [marks.pop() or marks.push("a") for _ in range(20)]; marks.pop()
milestone("arrived"); milestone("scheduled"); serve(20); milestone("first_token")
pause()
before = longest
serve(1, fill)
longest = before
serve(300)
pause()
serve(20); milestone("finished"); tell()
"""
    collector, engine = pping.collect(), pping.engine(SERVER + body, {"PPING_STACKS": "off"}, **PROFILE)
    engine.paused()
    wait_until(lambda: pping.report()["kernels"])
    collector.send_signal(signal.SIGSTOP)
    engine.resume()
    engine.paused()
    # Losses are then much older than the moment at which the collector hears of them.
    collector.send_signal(signal.SIGCONT)
    wait_until(lambda: pping.report()["loss"]["records"])
    engine.resume()
    engine.finish()
    pping.complete(collector)

    report, truth = pping.report(), json.loads(engine.stdout)
    assert_times_are_true(report, truth)
    steps = report["steps"]
    assert 300 <= steps["lost"] < steps["unfinished"] <= steps["lost"] + 2
    assert f"{steps['lost']} steps" in " ".join(pping("report", "capture").stdout.split()).split("Lost:")[1]
    causes = the_request(pping)["causes_ns"]
    assert causes["unexplained"] > 3 * SECOND and causes["host_stall"] < SECOND


def test_steps_that_a_killed_collector_held_are_counted_and_leave_no_idle_time(pping):
    first = pping.collect()
    engine = pping.engine(SERVER + "pause(); serve(20); tell()", {"PPING_STACKS": "off"}, **PROFILE)
    engine.paused()
    wait_until(lambda: (pping.report()["steps"] or {}).get("count"))
    # The collector takes in most of a second that it never stores.
    events = next((pping.folder / "capture/events").iterdir())
    stored = events.stat().st_size
    wait_until(lambda: events.stat().st_size > stored)
    time.sleep(0.6)
    first.kill()
    time.sleep(0.5)
    second = pping.collect()
    wait_until(lambda: json.loads(pping("ctl", "status", "--json", "--socket", "socket").stdout)["engines"])
    engine.resume()
    engine.finish()
    pping.complete(second)
    report = pping.report()
    assert_times_are_true(report, json.loads(engine.stdout))
    assert report["steps"]["lost"] > 0


@pytest.mark.parametrize("lead", [HOUR, -HOUR, 30 * 24 * HOUR, -2 * SECOND], ids=str)
def test_a_step_of_the_clock_changes_no_duration(pping, lead):
    WallClock(pping)
    body = f"""
milestone("arrived"); milestone("scheduled"); serve(20); milestone("first_token")
serve(1, lambda: step_clock({lead}))
serve(30); milestone("finished", output_tokens=32); tell()
"""
    report = pping.run(SERVER + body, "--stacks", "off", **PROFILE)
    truth = json.loads(pping.last.stdout)
    assert_times_are_true(report, truth)
    assert (report["steps"]["unfinished"], report["totals"]["timed_launches"]) == (0, 51)
    assert 510_000_000 < the_request(pping)["total_ns"] < truth["total"]
    assert report["window"]["events"]["to_ns"] - report["window"]["events"]["from_ns"] < 60 * SECOND
    assert f"the system clock was stepped by {lead // SECOND:+} s" in notes(report)


@pytest.mark.parametrize("lead", [HOUR, -HOUR], ids=str)
def test_a_step_of_the_clock_between_two_collectors_changes_no_duration(pping, lead):
    clock, first = WallClock(pping), pping.collect()
    body = 'milestone("arrived"); pause(); serve(20); milestone("finished"); tell()'
    engine = pping.engine(SERVER + body, {"PPING_STACKS": "off"}, **PROFILE)
    engine.paused()
    wait_until(lambda: pping.report()["kernels"])
    pping.complete(first)
    clock.set_ahead(lead)
    second = pping.start([pping.binary, "collect", "-o", "capture", "--socket", "socket"])
    # A reader finds the present although the capture's clock is an hour from its own.
    stored = pping.report()["totals"]["launches"]
    wait_until(lambda: pping.report()["totals"]["launches"] > stored + 200)
    assert 0 < pping.report("--last", "3s")["totals"]["launches"] <= 400
    engine.resume()
    engine.finish()
    pping.complete(second)
    report, truth = pping.report(), json.loads(engine.stdout)
    assert_times_are_true(report, truth)
    assert SECOND < the_request(pping)["total_ns"] < truth["total"]
    assert report["window"]["events"]["to_ns"] - report["window"]["events"]["from_ns"] < 120 * SECOND


def test_gpu_times_that_go_back_without_the_hosts_leave_no_gap(pping):
    report = pping.run(SERVER + "serve(40); tell()", "--stacks", "off", faults=["clock_step=20"], **PROFILE)
    assert_times_are_true(report, json.loads(pping.last.stdout))


@pytest.mark.parametrize("launches", [25, 30])
def test_launches_that_are_not_seen_to_return_are_counted_without_tracing(pping, launches):
    report = pping.run(f"saxpy({launches})", "--mode", "sample", faults=["exit_callbacks_withheld=10"])
    lost = launches // 10
    assert (report["totals"]["launches"], report["loss"]["records"]) == (launches - lost, lost)
    assert f"the return of {lost} launch calls was not recorded" in notes(report)


def test_tracing_counts_those_launches_itself(pping):
    report = pping.run("saxpy(30)", faults=["exit_callbacks_withheld=10"])
    assert (report["totals"]["launches"], report["loss"]["records"], report["loss"]["unmatched_kernels"]) == (30, 0, 3)
