"""What the API tells about time: when work ran, where events are missing, why a GPU idled, and which sides overlap."""

import json
import shutil

from harness import ROOT
from timelines import Trace
from web import serve


def served(pping, *traces):
    for trace in traces:
        whole = {"distributedInfo": {"rank": trace.rank}, "traceEvents": trace.events}
        (pping.folder / f"{trace.rank}.json").write_text(json.dumps(whole))
    return serve(pping, *(f"{trace.rank}.json" for trace in traces))


def missing(api, cause, **window):
    rows = api("timeline", wait=1, **window)["missing"]
    return [(span["from_ns"], span["to_ns"]) for row in rows if row["cause"] == cause for span in row["spans"]]


def test_kernel_time_is_shown_when_it_ran_and_not_when_it_was_launched(pping):
    trace = Trace()
    for number in range(10):
        trace.kernel(3 * number, 40 + 1000 * number, 1040 + 1000 * number)
    series = served(pping, trace)("series", points=7)
    assert series["launched"] == {"from_ns": 0, "to_ns": 27_000} and len(series["points"]) == 7
    for point in series["points"]:
        busy = min(point["to_ns"], 10_040_000) - max(point["from_ns"], 40_000)
        assert sum(point["time_by_class"].values()) == busy


def test_a_trimmed_series_divides_only_the_time_with_kernels(pping):
    trace = Trace()
    trace.call("cudaMalloc", 0, 10)
    for start in range(90_000, 100_000, 1000):
        trace.kernel(start, start, start + 1000)
    api = served(pping, trace)
    for trim, expected in ("false", 1), ("true", 5):
        assert sum(bool(point["time_by_class"]) for point in api("series", points=5, trim=trim)["points"]) == expected


def test_a_gap_has_its_cause_and_a_launch_without_a_record_is_missing_data(pping):
    trace = Trace()
    trace.kernel(0, 5, 100, "first")
    trace.python("model.py(7): prepare", 100, 398)
    trace.kernel(398, 405, 500, "second")
    trace.call("cudaLaunchKernel", 600, 602)
    trace.kernel(700, 900, 950, "third")
    api = served(pping, trace)
    (lane,) = [lane["id"] for lane in api("timeline", wait=1)["lanes"] if lane["kind"] == "stream"]

    gap = api("gap", lane=lane, at=200_000)
    assert [gap[name] for name in ("from_ns", "to_ns", "previous", "next")] == [100_000, 405_000, "first", "second"]
    assert {row["cause"]: row["time_ns"] for row in gap["causes"]} == {"host_late": 300_000, "launch_latency": 5000}
    assert (gap["host_code"][0]["line"], gap["host_code"][0]["time_ns"]) == (7, 298_000)
    states = [api("gap", lane=lane, at=time)["state"] for time in (0, 50_000, 10**12)]
    assert states == ["before_all_work", "busy", "after_all_work"]
    assert api("gap", lane=lane, at=800_000)["unknown"] == "untimed_launches"
    assert missing(api, "untimed_launches") == [(600_000, 900_000)]
    assert "lane" in api("gap", 400, lane="0/1/steps/0/0", at=0)["error"]


def test_the_time_between_two_collectors_is_missing(pping):
    for _ in range(2):
        collector = pping.collect()
        pping.engine("saxpy(2)").finish()
        pping.complete(collector)
    api = serve(pping, "capture")
    first, second = api("inputs")["inputs"][0]["collectors"]
    assert missing(api, "no_collector") == [(first["to_ns"], second["from_ns"])]
    # A paused page asks as of an instant, and `last` then counts back from there.
    for window in {}, {"last": "1h"}:
        assert api("report", as_of=first["to_ns"], **window)["totals"]["launches"] == 2


def test_a_damaged_batch_is_missing(pping):
    shutil.copytree(ROOT / "tests/captures/v1", pping.folder / "capture")
    whole = serve(pping, ROOT / "tests/captures/v1")
    assert not missing(whole, "unreadable")
    events = max((pping.folder / "capture/events").iterdir())
    content = events.read_bytes()
    events.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    api = serve(pping, "capture", "--salvage")
    ((_, end),) = missing(api, "unreadable", **{"from": "0s", "to": "1h"})
    assert end == whole("inputs")["inputs"][0]["span"]["to_ns"] and api("timeline")["unreadable"]


def test_only_chosen_steps_are_recorded_and_a_phase_selects_its_steps(pping):
    body = """
    from marks import step
    for number in range(1, 7):
        with step(prefill=8) if number == 2 else step(decode=1):
            saxpy(); gpu.synchronize(); time.sleep(0.01)
    """
    steps = {step["number"]: step for step in pping.run(body, "--steps", "2,5")["steps"]["each"]}
    api = serve(pping, "capture")
    origin = int(api("inputs")["origin"])
    between = (steps[2]["host"]["to_ns"] + steps[5]["host"]["from_ns"]) // 2 - origin
    assert any(start < between < end for start, end in missing(api, "outside_capture_ranges"))
    start = steps[2]["from_ns"] - origin
    (selected,) = api("timeline", wait=1, phase="prefill")["selected"]
    assert selected["spans"] == [{"from_ns": start, "to_ns": start + steps[2]["wall_ns"]}]


def test_sides_that_share_work_are_told_from_those_that_do_not(pping):
    traces = Trace(0), Trace(1)
    for trace in traces:
        for start in range(10, 1000, 10):
            trace.kernel(start - 5, start, start + 4)
    api = served(pping, *traces)
    for sides, overlap in [
        ({"old_input": 0}, True),
        ({"old_input": 0, "new_rank": 0}, True),
        ({"old_to": "600us", "new_from": "400us"}, True),
        ({"old_input": 0, "new_rank": 1}, False),
        ({"old_to": "500us", "new_from": "500us"}, False),
    ]:
        assert ("overlap" in [warning["id"] for warning in api("diff", **sides)["warnings"]]) == overlap
        api("diff", 422 if overlap else 200, disjoint=1, **sides)
