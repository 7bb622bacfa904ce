"""Steps in the report: phases, tokens, start-up, the model's roofline, and slow steps past retention."""

import json
import shutil
import time

import jsonschema
import pytest
from harness import ROOT, assert_exact, kernels, notes, wait_until

SERVING = """
from marks import step
saxpy(7); scale(3)
with gpu.capture() as graph:
    saxpy(2)
replay = graph.instantiate()
with step(prefill=1000):
    saxpy(5); reduce(4)
with step(prefill=30, decode=2, requests=3):
    saxpy(3)
scale()
for tokens in [4] * 10 + [2] * 5:
    with step(decode=tokens, requests=tokens):
        replay()
"""


def phases(report):
    return {row["phase"]: row for row in report["steps"]["phases"]}


@pytest.mark.parametrize("modes", [("sample", "trace"), ("trace",), ("sample",)], ids="+".join)
def test_kernels_are_split_by_phase_and_tokens_and_startup_is_set_aside(pping, modes):
    report = pping.run(SERVING, "--mode", modes[0] if len(modes) == 1 else "both")
    jsonschema.validate(report, json.loads(pping("schema").stdout))
    is_timed = "trace" in modes
    assert_exact(report, {"saxpy": 38, "reduce": 4, "scale": 1}, modes)
    assert report["steps"]["startup"] == {
        "launches": 10,
        "time_ns": 87_000 if is_timed else None,
        "time_estimated": False,
    }
    assert report["steps"]["between"]["launches"] == 1
    assert_exact(pping.report("--include-startup"), {"saxpy": 45, "reduce": 4, "scale": 4}, modes)
    assert_exact(pping.report("--phase", "decode"), {"saxpy": 30}, modes)
    assert_exact(pping.report("--phase", "prefill,mixed"), {"saxpy": 8, "reduce": 4}, modes)
    assert_exact(pping.report("--phase", "startup"), {"saxpy": 7, "scale": 3}, modes)
    assert_exact(pping.report("--tokens", "2"), {"saxpy": 10}, modes)
    assert_exact(pping.report("--tokens", "33-"), {"saxpy": 5, "reduce": 4}, modes)

    figures = ["count", "prefill_tokens", "decode_tokens", "launches", "kernel_ns"]
    assert {name: [row[figure] for figure in figures] for name, row in phases(report).items()} == {
        "prefill": [1, 1000, 0, 9, 72_000 if is_timed else None],
        "mixed": [1, 30, 2, 3, 36_000 if is_timed else None],
        "decode": [15, 0, 50, 30, 360_000 if is_timed else None],
    }
    assert report["steps"]["count"] == 17
    by_tokens = {(*row["tokens"], row["count"]) for row in report["steps"]["by_tokens"]}
    assert by_tokens == {(961, 1024, 1), (32, 32, 1), (4, 4, 10), (2, 2, 5)}
    saxpy = kernels(report)["saxpy"]
    assert {row["phase"]: row["launches"] for row in saxpy["phases"]} == {"prefill": 5, "mixed": 3, "decode": 30}
    assert {row["tokens"][1]: row["launches"] for row in saxpy["variants"]} == {1024: 5, 32: 3, 4: 20, 2: 10}


def test_samples_that_span_phases_are_marked_and_the_others_are_not(pping):
    pping.run(SERVING)
    found = kernels(pping.report("--phase", "prefill"))
    assert (found["saxpy"]["samples_estimated"], found["reduce"]["samples_estimated"]) == (True, False)
    assert found["reduce"]["stalls"] == {"barrier": 36, "selected": 4}
    assert all(site["stalls"] is None for site in found["saxpy"]["call_sites"])
    groups = {group["label"]: group for group in pping.report("--by", "phase")["groups"]}
    assert (groups["decode"]["samples"], groups["decode"]["estimated"]) == (1500, True)
    assert "Start-up: 10 launches" in pping("report", "capture").stdout
    assert "961-1024 prefill" in pping("report", "capture", "--steps").stdout


def test_a_kernel_that_runs_late_is_its_steps_and_stretches_never_overlap(pping):
    body = """
    from marks import step
    for _ in range(5):
        with step(decode=1):
            saxpy()
    """
    each = pping.run(body, kernels={"saxpy": {"duration_ns": 200_000_000}})["steps"]["each"]
    assert [(step["number"], step["launches"], step["gpu"]["kernel_ns"]) for step in each] == [
        (number, 1, 200_000_000) for number in range(1, 6)
    ]
    for earlier, step in zip(each, each[1:], strict=False):
        assert step["from_ns"] == earlier["from_ns"] + earlier["wall_ns"]
        assert step["wall_ns"] == step["gpu"]["compute_ns"] + step["gpu"]["idle_ns"] >= 200_000_000


def test_a_pause_counts_before_a_decode_step_and_not_before_new_requests(pping):
    body = """
    from marks import step
    for load in [dict(prefill=9), dict(decode=1), dict(prefill=9)]:
        with step(**load):
            saxpy()
        time.sleep(0.2)
    """
    _, decode, prefill = pping.run(body)["steps"]["each"]
    assert decode["gpu"]["idle_ns"] >= 199_000_000
    assert prefill["from_ns"] == prefill["host"]["from_ns"]


def test_the_models_roofline_is_its_arithmetic_over_the_measured_wall_time(pping):
    body = """
    from marks import annotate, step
    annotate(model=dict(name="tiny", layers=2, hidden=1024, heads=8, head_size=128, ffn=4096, vocabulary=1000))
    for _ in range(12):
        with step(decode=2, requests=2):
            annotate(step=dict(context=200, attended=200, squared=2))
            saxpy()
    """
    report = pping.run(body)
    model, wall = report["steps"]["model"], phases(report)["decode"]["wall_ns"]["total"] / 1e9
    weights = 2 * (4 * 1024 * 1024 + 3 * 1024 * 4096) + 1024 * 1000
    (decode,) = model["phases"]
    assert (model["method"], model["parameters"], model["includes_attention"]) == ("analytic", weights, True)
    assert decode["flops"] == 2 * 2 * weights + 2 * 4 * 1024 * 200
    assert decode["bytes"] == pytest.approx(2 * weights + 2 * 2 * 1024 * 2 * 202, rel=0.005)
    # An H100's datasheet: 989 TFLOP/s in BF16, 3.35 TB/s.
    assert decode["mfu"] == pytest.approx(12 * decode["flops"] / wall / 989e12, rel=0.01)
    assert decode["bandwidth_use"] == pytest.approx(12 * decode["bytes"] / wall / 3.35e12, rel=0.01)
    assert (decode["bound"], model["ridge_tokens"]) == ("memory", pytest.approx(989 / 3.35, abs=3))
    shutil.rmtree(pping.folder / "capture")
    (untimed,) = pping.run(body, "--mode", "sample")["steps"]["model"]["phases"]
    assert (untimed["flops"], untimed["mfu"], untimed["bandwidth_use"]) == (decode["flops"], None, None)


@pytest.mark.parametrize(
    "tokens, duration_ns, expected",
    [(2, 1_000, {"small_batches", "host_bound_steps"}), (256, 500_000_000, set())],
    ids=["fire", "quiet"],
)
def test_findings_about_steps(pping, tokens, duration_ns, expected):
    body = f"""
    from marks import step
    for _ in range(12):
        with step(decode={tokens}, requests={tokens}):
            saxpy()
        time.sleep(0.002)
    """
    report = pping.run(body, kernels={"saxpy": {"duration_ns": duration_ns}})
    assert {finding["id"] for finding in report["findings"]} & {"small_batches", "host_bound_steps"} == expected


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--phase", "decode"], "has no steps"),
        (["--rank", "3"], "no rank 3"),
        (["--range", "forward"], 'no range "forward"'),
        (["--tokens", "9-2"], "10-20"),
        (["--phase", "warmup"], "prefill, decode"),
    ],
)
def test_a_selector_that_fits_nothing_is_an_error(pping, flags, cause):

    assert cause in pping("report", ROOT / "tests/captures/v1", *flags, status=2).stderr


def test_every_view_of_an_empty_selection_says_that_it_is_empty(pping):
    pping.run("from marks import step\nwith step(decode=1): saxpy()")
    for view in [], ["--timeline"], ["--tree"], ["--by", "class"], ["--kernel", "saxpy"]:
        assert "No kernel was launched" not in pping("report", "capture", "--phase", "decode", *view).stdout
        assert "No kernel was launched" in pping("report", "capture", "--phase", "prefill", *view).stdout


def test_events_around_a_slow_step_outlive_retention(pping):
    body = """
    from marks import step
    for number in range(1, 61):
        with step(decode=1):
            reduce() if number != 40 else saxpy(3)
            time.sleep(0.05 if number != 40 else 1)
    gpu.pause()
    """
    collector, engine = pping.collect("--retain", "1s"), pping.engine(body)
    engine.paused()
    last_step = time.time_ns()
    wait_until(lambda: pping.report()["steps"]["count"] == 60)
    wait_until(lambda: (kept := pping.report()["window"]["retained_events"]) is None or kept["from_ns"] > last_step)
    pping.complete(collector)

    report = pping.report()
    slow = report["steps"]["slow"][0]
    assert (slow["number"], slow["wall_ns"] >= 1_000_000_000) == (40, True)
    alone = pping.report("--from", slow["host"]["from_ns"], "--to", slow["host"]["to_ns"])
    assert {name: row["launches"] for name, row in kernels(alone).items() if row["launches"]} == {"saxpy": 3}
    assert [step["number"] for step in alone["steps"]["each"]] == [40]
    assert "widened" not in notes(alone)
    assert "stored around a slow step" in notes(pping.report("--to", slow["host"]["to_ns"]))


def test_a_step_that_never_ends_is_counted_and_has_no_times(pping):
    body = """
    from marks import begin, step
    with step(decode=1):
        saxpy()
    begin(decode=1); saxpy()
    """
    steps = pping.run(body)["steps"]
    assert (steps["count"], steps["unfinished"], [step["number"] for step in steps["each"]]) == (2, 1, [1])
    assert steps["phases"][0]["wall_ns"]["total"] == steps["each"][0]["wall_ns"]


def test_a_large_report_file_is_cut_to_leave_room_for_events(pping):
    body = """
    from marks import step
    for _ in range(3000):
        with step(decode=1):
            saxpy()
    """
    report = pping.run(body, "--max-size", "1M")
    file = json.loads((pping.folder / "capture/report.json").read_text())
    assert (len(report["steps"]["each"]), file["steps"]["count"]) == (3000, 3000)
    assert len(file["steps"]["each"]) < 1000 and "cut to" in notes(file)


def test_call_sites_follow_a_selection_by_tokens(pping):
    pping.run("""
        from marks import step
        def attention(): saxpy(2)
        def sampler(): saxpy(1)
        for tokens, parts in [(4, [attention, sampler])] * 3 + [(8, [attention])] * 5:
            with step(decode=tokens, requests=tokens):
                for part in parts: part()
    """)

    def sites(*flags):
        rows = kernels(pping.report(*flags))["saxpy"]["call_sites"]
        names = [{frame["function"] for frame in row["frames"]} & {"attention", "sampler"} for row in rows]
        return {name: (row["launches"], row["time_ns"]) for (name,), row in zip(names, rows, strict=True)}

    assert sites() == {"attention": (16, 192_000), "sampler": (3, 36_000)}
    assert sites("--tokens", "4") == {"attention": (6, 72_000), "sampler": (3, 36_000)}
    assert sites("--tokens", "8") == {"attention": (10, 120_000)}


def test_the_steps_of_a_short_capture_have_measured_budgets_in_each_class_of_tokens(pping):
    pping.run(SERVING)
    for row in pping.report("--steps")["steps"]["by_tokens"]:
        exact = pping.report("--tokens", str(row["tokens"][1]), "--phase", row["phase"])["steps"]["by_tokens"]
        assert [row["budget"]] == [own["budget"] for own in exact]
        assert not any(part["estimated"] for part in row["budget"])
