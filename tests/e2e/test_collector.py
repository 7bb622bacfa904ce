"""Collectors and engines that come, go and are killed."""

import datetime
import json
import os
import signal
import time

import pytest
from harness import KERNELS, assert_exact, kernels, notes, wait_until


def launches(pping, name="saxpy", capture="capture"):
    return kernels(pping.report(capture=capture)).get(name, {}).get("timed_launches", 0)


def samples(pping, capture="capture"):
    return pping.report(capture=capture)["totals"]["samples"]


def test_a_late_collector_gets_the_definitions_and_the_graph(pping):
    engine = pping.engine("""
        with gpu.capture() as graph:
            saxpy()
        replay = graph.instantiate()
        graph.destroy()
        reduce(2)
        time.sleep(0.2)
        gpu.pause()
        replay(10)
    """)
    engine.paused()
    collector = pping.collect()
    wait_until(lambda: launches(pping, "reduce"))
    engine.resume()
    (line,) = engine.finish().splitlines()
    assert "no collector" in line and "pping collect" in line
    pping.complete(collector)
    report = pping.report()
    assert_exact(report, {"saxpy": 10, "reduce": 2})
    assert report["kernels"][0]["lines"][0]["text"] and report["kernels"][0]["call_sites"][0]["frames"]


def test_a_killed_collector_leaves_the_engine_running_and_is_continued(pping):
    first = pping.collect()
    engine = pping.engine("saxpy(10); gpu.pause(); saxpy(5); gpu.pause(); print('result'); sys.exit(7)")
    engine.paused()
    wait_until(lambda: launches(pping) == 10 and samples(pping) == 500)
    assert pping.report()["source"]["live"] and "killed" not in notes(pping.report())
    first.kill()
    first.wait()
    report = pping.report()
    assert "collector was killed" in notes(report) and report["loss"]["is_lower_bound"]

    engine.resume()
    engine.paused()
    second = pping.collect()
    wait_until(lambda: launches(pping) == 15)
    engine.finish(status=7)
    assert engine.stdout == "result\n"
    pping.complete(second)
    report = pping.report()
    assert_exact(report, {"saxpy": 15})
    assert len(report["processes"]) == 1 and report["kernels"][0]["lines"]


def test_a_second_collector_with_its_own_capture_gets_every_definition_again(pping):
    first = pping.collect()
    engine = pping.engine("saxpy(10); gpu.pause(); saxpy(5); time.sleep(0.7)")
    engine.paused()
    wait_until(lambda: launches(pping) == 10 and samples(pping) == 500)
    pping.complete(first)
    second = pping.collect(capture="second")
    engine.finish()
    pping.complete(second)
    report = pping.report(capture="second")
    assert_exact(report, {"saxpy": 5})
    assert report["kernels"][0]["lines"][0]["text"] and report["devices"]
    merged = json.loads(pping("report", "capture", "second", "--json").stdout)
    assert_exact(merged, {"saxpy": 15})
    assert len(merged["devices"]) == 1


def test_killing_pping_run_leaves_its_command_running(pping):
    command = pping.script("saxpy(); gpu.pause(); saxpy(100); time.sleep(0.5); print('still here')")
    run = pping.start([pping.binary, "run", "-o", "capture", "--simulate", pping.profile(), "--", *command])
    assert run.stdout.readline() == "paused\n"
    run.kill()
    assert run.communicate("\n", timeout=60)[0] == "still here\n"
    assert "collector was killed" in notes(pping.report())


def test_an_engine_that_is_killed_leaves_a_capture_that_opens(pping):
    report = pping.run("saxpy(10); time.sleep(1.5); reduce(3); os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    saxpy, reduce = kernels(report)["saxpy"], kernels(report)["reduce"]
    assert (saxpy["launches"], saxpy["time_ns"]["total"], saxpy["samples"], reduce["launches"]) == (10, 120_000, 500, 3)
    assert "without running its exit handlers" in notes(report) and report["loss"]["is_lower_bound"]


@pytest.mark.parametrize(("duration_ns", "has_hung"), [(3000, False), (3600 * 10**9, True)])
def test_an_engine_that_is_killed_while_idle_has_lost_nothing_unless_a_kernel_hung(pping, duration_ns, has_hung):
    profile = {"real_time": True, "kernels": KERNELS | {"reduce": KERNELS["reduce"] | {"duration_ns": duration_ns}}}
    report = pping.run(
        "saxpy(10); reduce(1); time.sleep(4); os.kill(os.getpid(), 9)", status=-signal.SIGKILL, **profile
    )
    assert ("without running its exit handlers" in notes(report), report["loss"]["is_lower_bound"]) == (
        has_hung,
        has_hung,
    )
    assert (report["totals"]["timed_launches"], report["totals"]["samples"]) == (11 - has_hung, 510)


def test_time_in_which_the_host_waits_for_the_gpu_is_not_idle(pping):
    body = "for _ in range(4):\n    saxpy(1); gpu.synchronize(); time.sleep(0.02)"
    timeline = pping.run(body, real_time=True, kernels={"saxpy": {"duration_ns": 50_000_000}})["timeline"]
    # Without real time the four launches would queue up, and leave no gap.
    assert timeline["compute_ns"] == 200_000_000 and timeline["idle_ns"] >= 60_000_000


def test_a_full_ring_drops_and_counts(pping):
    collector = pping.collect()
    collector.send_signal(signal.SIGSTOP)
    body = """
        with gpu.capture() as graph:
            scale(1000)
        graph.instantiate()(500)
    """
    pping.engine(body, env={"PPING_RECORD": "none", "PPING_MODE": "trace"}).finish()
    collector.send_signal(signal.SIGCONT)
    pping.complete(collector)
    report = pping.report()
    (scale,) = report["kernels"]
    assert scale["launches"] == 500_000 and report["loss"]["records"] > 0
    assert scale["timed_launches"] + report["loss"]["records"] == 500_000
    assert "have no GPU time" in notes(report)


def test_report_json_is_fresh_while_the_engine_runs(pping):
    collector = pping.collect()
    engine = pping.engine("saxpy(10); gpu.pause()")
    path = pping.folder / "capture/report.json"
    wait_until(lambda: path.exists() and json.loads(path.read_text())["totals"]["samples"] == 500)
    engine.finish()
    pping.complete(collector)


def test_windows_are_selected_by_clock_time(pping):
    pping.env["TZ"] = "XXX-5:30"
    pping.run("saxpy(10); time.sleep(1.5); print(time.time()); time.sleep(1.1); reduce(3)")
    middle = float(pping.last.stdout)
    local = datetime.datetime.fromtimestamp(middle + 1, datetime.timezone(datetime.timedelta(hours=5, minutes=30)))
    utc = local.astimezone(datetime.timezone.utc)
    for moment in [middle, local.isoformat(), f"{utc:%FT%TZ}", f"{local:%F %T}", f"{local:%T}"]:
        assert_exact(pping.report("--to", moment), {"saxpy": 10})
        assert_exact(pping.report("--from", moment), {"reduce": 3})
    assert_exact(pping.report("--last", "1500ms"), {"reduce": 3})
    assert pping.report("--from", "2001-01-01", "--to", "2001-01-02")["kernels"] == []
    assert "before" in pping("report", "capture", "--from", middle, "--to", middle - 5, status=2).stderr
    assert "such as 03:12" in pping("report", "capture", "--from", "noon", status=2).stderr


@pytest.mark.deadline
def test_retention_drops_events_and_keeps_the_totals(pping):
    body = """
        with gpu.capture() as graph:
            for grid in range(1, 101):
                saxpy(grid=grid)
        replay = graph.instantiate()
        for _ in range(30):
            replay(20)
            reduce(2000)
            time.sleep(0.1)
    """
    report = pping.run(body, "--max-size", "60K")
    assert_exact(report, {"saxpy": 60_000, "reduce": 60_000})
    assert sum(path.stat().st_size for path in (pping.folder / "capture").rglob("*") if path.is_file()) <= 60 << 10
    raw, everything = report["window"]["retained_events"], report["window"]["retained_summaries"]
    assert raw is None or raw["from_ns"] > everything["from_ns"]
    early = pping.report("--to", everything["from_ns"] + 1000)
    assert "widened" in notes(early)


def test_signals_reach_the_command_and_its_status_is_ours(pping):
    command = pping.script("import signal; signal.signal(15, lambda *_: sys.exit(9)); saxpy(2); gpu.pause()")
    run = pping.start([pping.binary, "run", "-o", "capture", "--simulate", pping.profile(), "--", *command])
    assert run.stdout.readline() == "paused\n"
    time.sleep(0.1)
    os.kill(run.pid, signal.SIGTERM)
    assert run.wait(60) == 9
    assert_exact(pping.report(), {"saxpy": 2})


def test_a_signal_to_the_whole_group_reaches_the_command_once(pping):
    body = "import signal; signal.signal(15, lambda *_: print('signal')); print('ready', flush=True); time.sleep(1.5)"
    command = ["setsid", pping.binary, "run", "-o", "capture", "--simulate", pping.profile(), "--", *pping.script(body)]
    run = pping.start(command)
    assert run.stdout.readline() == "ready\n"
    time.sleep(0.3)
    os.killpg(run.pid, signal.SIGTERM)
    assert run.communicate(timeout=60)[0] == "signal\n"


def test_the_live_report_equals_the_report_of_the_finished_capture(pping):
    """`report.json` is made from the collector's memory, and `pping report` from the files."""
    body = """
        import marks
        with gpu.capture() as graph:
            saxpy(3)
        replay = graph.instantiate()
        for number in range(120):
            with marks.step(prefill=0 if number % 8 else 10 + number, decode=4):
                marks.push("layer"); reduce(2, grid=1 + number); replay(); marks.pop()
                gpu.allocate(4096)
            time.sleep(0.04)
    """
    # Summaries are as short as `--retain`, so there are several, and a roll-up.
    finished = pping.run(body, "--retain", "1s", sass=True)
    assert finished["totals"]["launches"] == 600 and len(list(pping.folder.glob("capture/summaries/*"))) > 1
    assert json.loads((pping.folder / "capture/report.json").read_text()) == finished
