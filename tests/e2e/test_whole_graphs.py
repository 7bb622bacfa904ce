"""Graphs that are timed as wholes: when that begins, what stays exact, and how good the estimates are."""

import json
import re

import jsonschema
import pytest
from harness import NS_PER_LAUNCH, assert_exact, kernels, notes, wait_until

GRAPH = """
def layer():
    saxpy(); reduce(); scale(2)
with gpu.capture() as graph:
    for _ in range({layers}):
        layer()
replay = graph.instantiate()
"""
SMALL, LARGE = GRAPH.format(layers=5), GRAPH.format(layers=500)
# `scale` stands for attention. It doubles in 1000 replays.
GROWING = {
    "saxpy": {"duration_ns": 12_000, "samples": {"0xd0": {"long_scoreboard": 120}}},
    "reduce": {"duration_ns": 3_000, "samples": {"0x100": {"barrier": 10}}},
    "scale": {"duration_ns": 1_000, "growth_ns": 1, "samples": {"0x10": {"wait": 10}}},
}


def launches(layers):
    return {"saxpy": layers, "reduce": layers, "scale": 2 * layers}


def assert_estimated(report, layers, within, totals=None):
    assert {name: row["launches"] for name, row in kernels(report).items()} == launches(layers)
    true = {name: count * NS_PER_LAUNCH[name] for name, count in launches(layers).items()} | (totals or {})
    assert {name: row["time_ns"]["total"] for name, row in kernels(report).items()} == pytest.approx(true, rel=within)
    assert all(row["time_estimated"] and row["timed_launches"] == row["launches"] for row in report["kernels"])
    assert not any(report["loss"].values()) and "are estimates" in notes(report)


def order(pping, timing):
    pping("ctl", "graphs", timing, "--socket", pping.folder / "socket")


# The library looks for an order at the first replay after each of its ticks.
OBEY = "gpu.pause(); time.sleep(0.3); replay(); time.sleep(0.3)\n"


def test_a_short_run_is_exact_whatever_it_costs(pping):
    report = pping.run(LARGE + "replay(100)", "--overhead-budget", "0", faults=["graph_node_cost_ns=2000"])
    assert_exact(report, launches(50_000))
    assert not any(row["time_estimated"] for row in report["kernels"]) and "as a whole" not in notes(report)
    assert report["overhead"]["graph_launch_ns"] >= 100 * 2000 * 2000
    assert 0.1 < report["overhead"]["share"] <= 1 and report["overhead"]["callback_ns"] > 0
    assert "Overhead: the profiler blocked the engine's threads for up to" in pping.last.stderr


@pytest.mark.parametrize("pause", [0.002, 0], ids=["paced", "flood"])
def test_thirty_million_nodes_keep_their_launches_and_their_time_although_cupti_leaks(pping, pause):
    body = LARGE + f"for number in range(15_000):\n    replay()\n    time.sleep({pause} * (number < 3200))"
    report = pping.run(body, faults=["graph_leak=25000000"])
    assert {name: row["launches"] for name, row in kernels(report).items()} == launches(7_500_000)
    true = {name: count * NS_PER_LAUNCH[name] for name, count in launches(7_500_000).items()}
    assert {name: row["own_time_ns"] for name, row in kernels(report).items()} == pytest.approx(true, rel=0.02)
    assert "graphs are now timed as a whole" in notes(report)
    assert report["totals"]["samples"] == 7_500_000 * 60
    assert report["totals"]["estimated_time_ns"] >= 0.79 * report["totals"]["own_time_ns"]


def test_a_long_run_over_its_budget_changes_to_whole_graphs(pping):
    body = (
        GRAPH.format(layers=50)
        + """
began, replays = time.monotonic(), 0
while time.monotonic() < began + 73:
    replay(); replays += 1; time.sleep(0.05)
print(replays)
"""
    )
    report = pping.run(body, faults=["graph_node_cost_ns=8000"])
    assert_estimated(report, 50 * int(pping.last.stdout), within=0.0001)
    assert "of wall time, and --overhead-budget is 1%" in notes(report)
    assert 0.02 < report["totals"]["estimated_time_ns"] / report["totals"]["own_time_ns"] < 0.2


def test_tracing_stops_before_the_leak_if_cupti_keeps_tracing_nodes(pping):
    faults = ["graph_leak=25000000", "whole_graphs_ignored"]
    report = pping.run(LARGE + "replay(15_000)", "--mode", "trace", faults=faults)
    assert {name: row["launches"] for name, row in kernels(report).items()} == launches(7_500_000)
    assert "Tracing is now off, before it can use up GPU memory" in notes(report)
    assert "timing was lost" not in notes(report)


@pytest.mark.parametrize("mode", ["trace", "both"])
def test_growing_attention_is_estimated_apart_and_a_new_collector_goes_on(pping, mode):
    rules = pping.folder / "rules.toml"
    rules.write_text('[[kernel]]\nfunction = ["scale"]\nclass = "attention"\n')
    collector = pping.collect("--rules", rules)
    body = SMALL + "replay(99)\n" + OBEY + "replay(900); gpu.pause(); replay(1000)"
    engine = pping.engine(body, {"PPING_MODE": mode}, kernels=GROWING)
    engine.paused()
    wait_until(lambda: pping.report()["totals"]["timed_launches"] == 99 * 20)
    order(pping, "whole")
    engine.resume()
    engine.paused()
    wait_until(lambda: pping.report()["totals"]["timed_launches"] == 1000 * 20)
    pping.complete(collector)
    collector = pping.collect("--rules", rules)
    wait_until(lambda: json.loads(pping("ctl", "status", "--json", "--socket", "socket").stdout)["engines"])
    engine.resume()
    engine.finish()
    pping.complete(collector)
    report = pping.report()
    report["loss"]["is_lower_bound"] = False
    assert_estimated(report, 10_000, within=0.02, totals={"scale": 10 * sum(range(1000, 3000))})


def test_steps_idle_time_call_sites_and_requests_keep_working(pping):
    body = (
        "from marks import annotate, step\nsaxpy(); reduce(); scale()\n"
        + SMALL
        + """
for _ in range(20):
    with step(decode=1, requests=1):
        annotate(step={"ids": ["r1"], "prefill": [0], "decode": [1]})
        replay(); gpu.synchronize()
    time.sleep(0.002)
replay()
"""
    )
    report = pping.run(body, "--graphs", "whole", real_time=True)
    jsonschema.validate(report, json.loads(pping("schema").stdout))
    assert_estimated(report, 105, within=0.001)
    assert report["environment"]["settings"]["graphs"] == "whole" and report["totals"]["whole_graphs"] is None
    (decode,) = report["steps"]["phases"]
    assert (decode["count"], decode["launches"], decode["kernel_ns"]) == (20, 400, 20 * 85_000)
    assert (report["timeline"]["unknown_ns"], report["timeline"]["coverage"]) == (0, 1)
    assert sum(cause["time_ns"] for cause in report["timeline"]["idle"]["causes"]) > 20 * 2_000_000
    (site,) = kernels(report)["saxpy"]["call_sites"]
    assert site["via_graph"] and site["time_estimated"]
    assert "layer" in [frame["function"] for frame in site["frames"]]

    assert_estimated(pping.report("--phase", "decode"), 100, within=0.001)
    last = report["steps"]["each"][-1]["host"]
    assert_estimated(pping.report("--from", last["from_ns"], "--to", last["to_ns"]), 5, within=0.001)
    told = json.loads(pping("requests", "capture", "--id", "r1", "--json").stdout)["capture"]
    assert told["request"]["gpu_ns"] == 20 * 85_000
    assert {row["name"]: row["launches"] for row in told["kernels"]} == launches(100)
    for flags in [[], ["--by", "class"], ["--tree"], ["--kernel", "saxpy"]]:
        assert re.search(r"~\d[\d.]* .s", pping("report", "capture", *flags).stdout), flags
    assert "21 graph replays were timed as a whole" in pping("stats", "capture").stderr


def test_kernels_that_were_never_timed_are_estimated_from_samples_or_say_that_they_are_not(pping):
    profile = {name: {**row, "growth_ns": 0} for name, row in GROWING.items()}
    profile["reduce"]["samples"] = {"0x100": {"barrier": 30}}
    report = pping.run(SMALL + "replay(100); time.sleep(1.5); replay(100)", "--graphs", "whole", kernels=profile)
    assert_estimated(report, 1000, within=0.001)
    assert "divided evenly" not in notes(report)

    (pping.folder / "capture").rename(pping.folder / "sampled")
    report = pping.run(SMALL + "replay(200)", "--graphs", "whole", "--mode", "trace")
    assert report["totals"]["own_time_ns"] == 1000 * 17_000 and "divided evenly" in notes(report)
    warnings = json.loads(pping("diff", "sampled", "capture", "--json").stdout)["warnings"]
    assert [warning["id"] for warning in warnings].count("estimated") == 2


def test_only_the_capture_ranges_replays_are_kept(pping):
    body = "saxpy(); reduce(); scale()\n" + SMALL
    body += "replay(7); gpu.call('cuProfilerStart'); replay(10); gpu.call('cuProfilerStop'); replay(9)"
    assert_estimated(pping.run(body, "--graphs", "whole", "--capture-range", "cudaProfilerApi"), 50, within=0.001)


def test_whole_graphs_go_on_if_they_cannot_be_switched_off(pping):
    collector = pping.collect()
    body = "saxpy(); reduce(); scale(2)\n" + SMALL + OBEY + "replay(3)"
    engine = pping.engine(body, {"PPING_GRAPHS": "whole"}, faults=[{"call": "cuptiActivityDisable", "code": 999}])
    engine.paused()
    order(pping, "nodes")
    engine.resume()
    assert "graphs are still timed as a whole" in engine.finish()
    pping.complete(collector)
    assert_estimated(pping.report(), 21, within=0.001)


@pytest.mark.parametrize("comes_back", [True, False])
def test_ctl_returns_to_nodes_if_cupti_does(pping, comes_back):
    collector = pping.collect()
    body = SMALL + "replay()\n" + OBEY + "for _ in range(30):\n    replay(); time.sleep(0.1)"
    engine = pping.engine(body, {"PPING_GRAPHS": "whole"}, faults=["nodes_come_back"] * comes_back)
    engine.paused()
    order(pping, "nodes")
    engine.resume()
    assert ("CUPTI did not switch back" in engine.finish()) != comes_back
    pping.complete(collector)
    totals = pping.report()["totals"]
    assert totals["launches"] == 32 * 20
    if comes_back:
        assert (totals["timed_launches"], totals["estimated_time_ns"]) == (32 * 20, 2 * 85_000)
    else:
        assert 3 * 20 <= totals["timed_launches"] < 32 * 20 and totals["estimated_time_ns"] == totals["own_time_ns"]


def test_a_refusal_leaves_every_node_timed(pping):
    faults = [{"call": "cuptiActivityEnable", "code": 27, "nth": 5}]
    report = pping.run(SMALL + "replay(10)", "--graphs", "whole", faults=faults)
    assert_exact(report, launches(50))
    assert "graphs cannot be timed as a whole" in notes(report)


@pytest.mark.parametrize(("version", "cause"), [(130001, "Use 13.4 Update 1"), (130500, "cuptiActivityEnableHWTrace")])
def test_hardware_tracing_is_only_tried_where_it_is_sound(pping, version, cause):
    faults = [{"call": "cuptiActivityEnableHWTrace", "code": 27}]
    report = pping.run(SMALL + "replay(10)", "--graphs", "hardware", cupti_version=version, faults=faults)
    assert_exact(report, launches(50))
    assert "hardware tracing is off" in notes(report) and cause in notes(report)


def test_unknown_graphs_keep_their_time_without_rows(pping):
    report = pping.run(
        SMALL + "replay(10)", "--graphs", "whole", "--mode", "trace", faults=["graph_callbacks_withheld"]
    )
    assert report["totals"]["whole_graphs"] == {"launches": 10, "time_ns": 10 * 85_000, "time_estimated": False}


def test_bad_values_are_refused_as_flags_and_ignored_as_variables(pping):
    for flag, value in [("--graphs", "node"), ("--overhead-budget", "nan"), ("--overhead-budget", "101")]:
        assert "use " in pping("run", flag, value, "--", "true", status=2).stderr
    report = pping.run("saxpy()", env={"PPING_GRAPHS": "all", "PPING_OVERHEAD_BUDGET": " 0.5 % "})
    assert 'PPING_GRAPHS="all" is ignored' in notes(report)
    assert report["environment"]["settings"]["overhead_budget_percent"] == 0.5
    assert "nodes, whole" in pping("ctl", "graphs", "auto", status=2).stderr
