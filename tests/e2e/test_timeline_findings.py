"""Each finding about time outside kernels is made when it should be, and not for a healthy twin."""

import pytest
from timelines import NCCL, PAGEABLE_UP, Trace, ranks, report


def at_stake(pping, *traces):
    """In microseconds, in the order of the findings."""
    findings = report(pping, *traces)["findings"]
    return [(row["id"], row["at_stake_ns"] and row["at_stake_ns"] / 1000) for row in findings]


@pytest.mark.parametrize(("duration", "expected"), [(5, [("launch_bound", 199 * 15)]), (19, [])])
def test_short_kernels_are_bound_by_their_launches(pping, duration, expected):
    trace = Trace()
    for start in range(10, 4010, 20):
        trace.kernel(start - 4, start, start + duration)
    assert at_stake(pping, trace) == expected


@pytest.mark.parametrize(("duration", "expected"), [(800, [("hidden_synchronization", 9 * 200)]), (990, [])])
def test_a_synchronization_matters_by_the_idle_time_after_it(pping, duration, expected):
    trace = Trace()
    for start in range(10, 10_010, 1000):
        trace.kernel(start - 2, start, start + duration)
        trace.python("train.py(7): log_loss", start + 5, start + duration + 5)
        trace.call("cudaStreamSynchronize", start + 10, start + duration + 2)
    assert at_stake(pping, trace) == expected
    assert [(row["file"], row["line"]) for row in report(pping, trace)["findings"]] == [("train.py", 7)] * len(expected)


def test_a_long_pause_is_not_blamed_on_the_short_synchronization_before_it(pping):
    trace = Trace()
    for start in range(10, 1_000_000, 100_000):
        trace.kernel(start - 2, start, start + 100)
        trace.call("cudaStreamSynchronize", start + 10, start + 102)
    assert at_stake(pping, trace) == [("gpu_idle", 9 * 99_900)]


@pytest.mark.parametrize(
    ("name", "expected"), [(PAGEABLE_UP, [("pageable_copies", 1000)]), ("Memcpy HtoD (Pinned -> Device)", [])]
)
def test_copies_should_be_pinned(pping, name, expected):
    trace = Trace()
    for start in range(10, 10_010, 1000):
        trace.copy((start - 5, start - 3), start, start + 100, name)
        trace.kernel(start, start + 100, start + 1000)
    assert at_stake(pping, trace) == expected


@pytest.mark.parametrize(("compute_from", "expected"), [(400, [("exposed_copies", 4000)]), (0, [])])
def test_long_copies_should_run_beside_compute(pping, compute_from, expected):
    trace = Trace()
    for start in range(10, 10_010, 1000):
        trace.copy((start - 5, start - 3), start, start + 400, "Memcpy HtoD (Pinned -> Device)")
        trace.kernel(start - 2, start + compute_from, start + 1000, stream=8)
    assert at_stake(pping, trace) == expected


@pytest.mark.parametrize(("compute", "expected"), [(700, [("exposed_communication", 3000)]), (1000, [])])
def test_communication_matters_where_no_compute_hides_it(pping, compute, expected):
    trace = Trace()
    for start in range(10, 10_010, 1000):
        trace.kernel(0, start, start + compute)
        trace.kernel(0, start + 700, start + 1000, NCCL, stream=8)
    assert at_stake(pping, trace) == expected


def test_a_straggler_is_a_rank_that_is_mostly_last(pping):
    steady = ranks([[320] * 10, [20] * 10])
    assert at_stake(pping, *steady) == [("straggler", 3000)]
    assert "rank 1" in report(pping, *steady)["findings"][0]["inference"]
    assert at_stake(pping, *ranks([[320, 20] * 5, [20, 320] * 5])) == [("late_ranks", 3000)]


@pytest.mark.parametrize(
    ("spacing", "is_freed", "expected"), [(1000, False, [("memory_growth", None)]), (1000, True, []), (10, False, [])]
)
def test_memory_only_grows_if_it_is_kept_and_goes_on_being_taken(pping, spacing, is_freed, expected):
    trace = Trace()
    for number in range(20):
        trace.kernel(1000 * number, 1000 * number + 10, 1000 * number + 1010)
        trace.memory(spacing * number, 64 + number, 1 << 20)
        if is_freed:
            trace.memory(spacing * number + 5, 64 + number, -(1 << 20))
    assert at_stake(pping, trace) == expected


def test_simulated_idle_time_does_not_outrank_a_kernels_finding(pping):
    body = "for _ in range(300):\n    saxpy()\n    time.sleep(0.0002)"
    first, *rest = pping.run(body, "--mode", "trace")["findings"]
    assert first["id"] == "small_grid" and all(finding["at_stake_ns"] is None for finding in rest)


def test_what_is_at_stake_in_the_latest_events_of_a_long_capture_is_scaled_to_all_of_it(pping):
    body = """
    import pathlib
    with gpu.capture() as graph:
        reduce(100)
    replay = graph.instantiate()
    def stored():
        return sum(file.stat().st_size for file in pathlib.Path("capture/events").glob("*"))
    for _ in range(8):
        before = stored()
        replay(1000)
        time.sleep(0.4)
        # The ring holds only a few rounds, so the next one waits for the collector.
        while stored() == before:
            time.sleep(0.05)
    """
    (pping.folder / "rules.toml").write_text('[[kernel]]\nfunction = ["reduce"]\nclass = "communication"\n')
    # On a busy machine `auto` would go over to whole graphs, which later rules cannot class anew.
    pping.run(body, "--mode", "trace", "--graphs", "nodes")
    result = pping.report("--rules", "rules.toml")
    timeline, total = result["timeline"], result["totals"]["time_ns"]
    assert timeline["coverage"] == pytest.approx(timeline["communication_ns"] / total) and timeline["coverage"] < 1
    (finding,) = (row for row in result["findings"] if row["id"] == "exposed_communication")
    assert finding["at_stake_ns"] == pytest.approx(total) and "cover the last" in finding["fact"]
