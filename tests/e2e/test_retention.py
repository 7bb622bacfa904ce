"""Retention deletes only what recording has made old, leaves room on the disk, and says when size is the bound."""

import os
import shutil
import time

import pytest
from harness import ROOT, assert_exact, cubin, notes, wait_until
from small_disk import SmallDisk
from wall_clock import HOUR, WallClock

YEAR = 365 * 24 * HOUR
# About 100 KB of events a second, which do not compress.
CHATTY = """
    import marks
    for _ in range({tenths}):
        marks.annotate(requests=[{{"id": os.urandom(100).hex(), "event": "arrived"}} for _ in range(50)])
        marks.annotate(requests=[{{"id": os.urandom(100).hex(), "event": "arrived"}} for _ in range(50)])
        saxpy()
        time.sleep({pause})
"""


def stored(capture):
    return {path for folder in ("events", "summaries") for path in (capture / folder).iterdir()}


def test_a_released_capture_is_not_aged_by_the_time_since(pping):
    capture = shutil.copytree(ROOT / "tests/captures/v1", pping.folder / "capture")
    before, launches = stored(capture), pping.report()["totals"]["launches"]
    WallClock(pping).set_ahead(YEAR)
    pping.complete(pping.collect("--retain", "1s", "--retain-summary", "1s", "--max-size", "1K"))
    assert stored(capture) == before

    collector = pping.collect()
    pping.engine("saxpy(10)").finish()
    pping.complete(collector)
    assert stored(capture) > before and pping.report()["totals"]["launches"] == launches + 10


def test_a_step_of_the_clock_deletes_nothing(pping):
    clock, collector = WallClock(pping), pping.collect("--retain", "1m")
    pping.engine("saxpy(10)").finish()
    pping.complete(collector)
    before, collector = stored(pping.folder / "capture"), pping.collect("--retain", "1m")
    engine = pping.engine("saxpy(5); gpu.pause(); saxpy(1)")
    wait_until(lambda: pping.report()["totals"]["launches"] == 15)
    clock.set_ahead(YEAR)
    engine.finish()
    pping.complete(collector)
    assert stored(pping.folder / "capture") > before
    assert_exact(pping.report(), {"saxpy": 16})


def test_it_is_said_when_size_and_not_age_is_the_bound(pping):
    report = pping.run(CHATTY.format(tenths=25, pause=0.1), "--max-size", "200K", "--stacks", "off")
    for said in notes(report), pping.last.stderr.splitlines()[0]:
        assert "this capture is limited by size, not by age: it has reached --max-size (200.0 KiB)" in said
        assert "not for the 2.0 h of --retain" in said


def real_small_disk(pping):
    disk = SmallDisk(pping)
    if not disk.is_real:
        pytest.skip("no small file system can be mounted here")
    return disk


def test_a_capture_leaves_room_on_its_disk(pping):
    disk = real_small_disk(pping)
    collector, engine = pping.collect(capture="disk/capture"), pping.engine(CHATTY.format(tenths=300, pause=0.01))
    least_free = 2 << 20
    while engine.process.poll() is None:
        least_free = min(least_free, shutil.disk_usage(disk.path).free)
        time.sleep(0.01)
    pping.complete(collector)
    report = pping.report(capture="disk/capture")
    assert_exact(report, {"saxpy": 300})
    assert least_free > 0 and "No space left" not in notes(report)
    assert "disk" in notes(report) and shutil.disk_usage(disk.path).free >= (2 << 20) // 10


def test_the_launcher_leaves_a_nearly_full_disk_and_the_captures_on_it_alone(pping):
    disk = real_small_disk(pping)
    earlier = shutil.copytree(ROOT / "tests/captures/v1", disk.path / "pping-20260101-000000")
    before = stored(earlier)
    (disk.path / "weights").write_bytes(bytes(shutil.disk_usage(disk.path).free - (100 << 10)))
    (pping.folder / "vllm").write_text("#!/bin/sh\necho serving\n")
    (pping.folder / "vllm").chmod(0o755)
    env = {"PATH": f"{pping.folder}:{os.environ['PATH']}", "PPING_LISTEN": "127.0.0.1:0"}
    stdout, stderr = pping.start([*disk.within, pping.binary, "vllm", "serve", "model"], env).communicate(timeout=60)
    assert stdout == "serving\n" and "vLLM runs unprofiled" in stderr and "nearly full" in stderr
    assert sorted(os.listdir(disk.path)) == [earlier.name, "weights"] and stored(earlier) == before


def test_definitions_and_cubins_go_with_the_last_process_that_used_them(pping):
    capture, flags = pping.folder / "capture", ["--retain", "1s", "--retain-summary", "2s"]
    collector = pping.collect(*flags)
    pping.engine(f"""
        import marks
        gpu.Module({str(cubin("basic.sm_80"))!r})
        for number in range(2000):
            marks.push(os.urandom(50).hex()); saxpy(); marks.pop()
    """).finish()
    # What a process used is still known to the next collector.
    pping.complete(collector)
    definitions = capture / "definitions.pping"
    assert definitions.stat().st_size > 100_000 and len(list(capture.glob("code/*"))) == 2
    collector = pping.collect(*flags)
    engine = pping.engine("""
        import select
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            saxpy()
    """)
    wait_until(lambda: definitions.stat().st_size < 20_000)
    engine.finish()
    pping.complete(collector)

    report = pping.report()
    assert (len(list(capture.glob("code/*"))), len(report["processes"]), report["ranges"]) == (1, 1, [])
    (saxpy,) = report["kernels"]
    assert (saxpy["name"], saxpy["lines"][0]["text"].strip()) == ("saxpy", "float loaded = x[index];")
    assert all(frame["function"] or frame["image"] for frame in saxpy["call_sites"][0]["frames"])
    assert "<module>" in [frame["function"] for frame in saxpy["call_sites"][0]["frames"]]
