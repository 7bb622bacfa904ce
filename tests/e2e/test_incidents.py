"""Samples of host threads, and the causes that they give to slow steps, idle gaps and slow requests."""

import json
import platform
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import notes, wait_until
from host_stacks import stress
from sandboxes import killed_for, with_one_table

STEPS = """
    import marks
    def steps(count=10):
        for _ in range(count):
            with marks.step(decode=1):
                saxpy()
"""
# A busy machine can turn any running code into a wait for a core, but these stalls are told by other signs.
KINDS = ["sleep", "garbage_collection", "lock", "io", "gil", "child_process", "module_loading", "graph_capture"]
ONE_STALL = f"""{STEPS}
    def wait_here():
        time.sleep(1)
    steps()
    with marks.step(decode=1):
        wait_here()
        saxpy()
"""
# The sampler opens a thread's files when it first samples that thread.
OUR_FILES = """
    def link(number, thread=None):
        try:
            return os.readlink(f"/proc/self/task/{thread or os.getpid()}/fd/{number}")
        except OSError:
            return ""
    def our_files(thread=None):
        return [number for number in range(256) if link(number, thread).endswith(("/syscall", "/schedstat"))]
    while all(len(our_files(thread)) < 3 for thread in os.listdir("/proc/self/task")):
        time.sleep(0.01)
"""
# A debug build soon spends the sampler's share of a core, and could then sleep through a whole stall.
FIXED_RATE = {"PPING_HOST_RATE": "100"}


def causes(report, number, left_out=("cpu_throttling", "waiting_for_core")):
    """Without those that a busy test machine can add to any step."""
    step = next(step for step in report["steps"]["slow"] if step["number"] == number)
    return [cause for cause in step["causes"] if cause["kind"] not in left_out]


def test_each_kind_of_stall_is_named_with_its_function(pping):
    program = f"""{STEPS}
    from stalls import STALLS
    for kind in {[*KINDS, "python"]}:
        steps()
        with marks.step(decode=1):
            STALLS[kind](1)
            saxpy()
    """
    report = pping.run(program, env=FIXED_RATE)
    first = {kind: causes(report, 11 * number)[0] for number, kind in enumerate(KINDS, 1)}
    running = causes(report, 11 * (len(KINDS) + 1), left_out=["cpu_throttling"])[0]
    assert running["name"].rpartition(" in ")[2].startswith("stall_python (stalls.py:")
    assert {kind: cause["kind"] for kind, cause in first.items()} == {kind: kind for kind in KINDS}
    for kind, cause in first.items():
        assert f" in stall_{kind} (stalls.py:" in cause["name"] and cause["estimated"]
    assert first["sleep"]["time_ns"] > 0.5e9
    assert "(generation 2)" in first["garbage_collection"]["name"] and "hold_the_gil" in first["gil"]["name"]
    for step in report["steps"]["slow"]:
        assert sum(cause["time_ns"] for cause in step["causes"]) <= step["wall_ns"]
    assert "I/O (read) in stall_io" in pping("report", "capture", "--steps", "--top", "32").stdout


def test_a_stall_is_named_in_the_overview_the_timeline_and_the_request(pping):
    program = f"""{STEPS}
    def wait_here():
        time.sleep(2)
    marks.annotate(requests=[{{"id": "a", "event": "arrived", "time": time.time_ns()}}])
    for number in range(30):
        with marks.step(decode=1):
            marks.annotate(step={{"ids": ["a"], "prefill": [0], "decode": [1]}})
            if number == 20:
                wait_here()
            saxpy()
    marks.annotate(requests=[{{"id": "a", "event": "finished", "time": time.time_ns()}}])
    """
    report, name = pping.run(program), "sleep in wait_here (engine.py:"
    code = report["timeline"]["longest_gaps"][0]["host_code"][0]
    assert code["name"].startswith(name) and code["kind"] == "sampled"
    assert f"of {name}" in " ".join(pping("report", "capture").stdout.split())
    assert name in json.dumps(json.loads(pping("requests", "capture", "--id", "a", "--json").stdout))
    assert report["overhead"]["torn_host_samples"] is not None


def test_causes_outlive_the_single_events(pping):
    pping.run(ONE_STALL)
    for file in [*pping.folder.glob("capture/events/*"), *pping.folder.glob("capture/spikes/*")]:
        file.unlink()
    report = pping.report("--salvage")
    assert report["steps"]["each"] == [] and causes(report, 11)[0]["name"].startswith("sleep in wait_here")


def test_without_samples_the_cause_is_unknown(pping):
    report = pping.run(ONE_STALL, "--record", "-host")
    assert causes(report, 11)[0]["kind"] == "unknown" and report["overhead"]["torn_host_samples"] is None


def test_a_stopped_process_is_not_blamed_on_its_code(pping):
    program = f"""{STEPS}
    steps()
    with marks.step(decode=1):
        gpu.pause()
        while not os.path.exists("may_end"):
            time.sleep(0.001)
    """
    collector = pping.collect()
    engine = pping.engine(program, FIXED_RATE)
    engine.paused()
    engine.resume()
    wait_until(lambda: pping.report("--host").get("host", {}).get("samples", 0) > 1)
    engine.process.send_signal(signal.SIGSTOP)
    threads = list(Path(f"/proc/{engine.process.pid}/task").glob("*/stat"))
    wait_until(lambda: all(") T " in stat.read_text() for stat in threads))
    time.sleep(2)
    engine.process.send_signal(signal.SIGCONT)
    # A step is given its causes from the samples that have come when it ends.
    wait_until(lambda: "stopped" in json.dumps([row["states"] for row in pping.report("--host")["host"]["threads"]]))
    (pping.folder / "may_end").touch()
    engine.finish()
    pping.complete(collector)
    assert any(cause["kind"] == "stopped" and cause["time_ns"] > 1.5e9 for cause in causes(pping.report(), 11))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter is for x86-64")
def test_a_seccomp_filter_that_kills_is_not_touched(pping):
    process_vm_readv = 310
    report = pping.run(killed_for(process_vm_readv, pping.script(ONE_STALL)))
    assert causes(report, 11)[0]["name"].startswith("sleep in wait_here") and "host threads" not in notes(report)


def test_a_process_that_is_not_dumpable_keeps_its_stacks_and_says_what_it_lacks(pping):
    # Root may read the files of any process, so the engine gives that up.
    give_up = "os.getuid() or os.setuid(65534); import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
    in_thread = ONE_STALL.replace("\n    ", "\n        ")
    # Under a seccomp filter, as in a container, the stacks need a file that was opened before.
    program = f"""{OUR_FILES}
    import marks, threading
    {give_up}
    def serve():{in_thread}
    (thread := threading.Thread(target=serve)).start()
    thread.join()
    """
    report = pping.run(program)
    assert causes(report, 11)[0]["name"].startswith("a system call in serve.<locals>.wait_here")
    assert notes(report).count("do not show system calls") == 1


def test_sampling_goes_on_after_the_program_reuses_our_descriptors(pping):
    program = f"""{OUR_FILES}
    ours = our_files()
    own = os.open("own", os.O_CREAT | os.O_RDWR)
    for number in ours:
        os.dup2(own, number)
    {ONE_STALL}
    assert all(link(number).endswith("/own") for number in ours)
    if os.fork() == 0:
        os._exit(len(our_files()))
    assert os.wait()[1] == 0
    """
    # The recording of threads' times opens such files too, for a moment.
    report = pping.run(with_one_table(pping.script(program)), "--record", "-threads")
    assert causes(report, 11)[0]["name"].startswith("sleep in wait_here")


def test_a_pool_of_threads_takes_neither_the_steps_samples_nor_the_programs_descriptors(pping):
    in_thread = ONE_STALL.replace("\n    ", "\n        ")
    program = f"""{OUR_FILES}
    import marks, resource, threading
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    ready = threading.Barrier(41)
    def rest():
        marks.push("rest")
        ready.wait()
        threading.Event().wait()
    for _ in range(40):
        threading.Thread(target=rest, daemon=True).start()
    ready.wait()
    def serve():{in_thread}
    (thread := threading.Thread(target=serve)).start()
    thread.join()
    for _ in range(96):
        os.open("/dev/null", os.O_RDONLY)
    """
    report = pping.run(with_one_table(pping.script(program)), env=FIXED_RATE)
    assert causes(report, 11)[0]["name"].startswith("sleep in serve.<locals>.wait_here")
    assert "some host threads are not sampled" in notes(report)


def test_the_fastest_sampling_shows_only_real_frames(pping):
    samples, torn, _ = stress(pping, sys.executable, 2)
    assert samples > torn
