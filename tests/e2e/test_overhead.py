"""The profiler's own cost, in time and memory, stays bounded."""

import json
import platform
import re
import signal
from pathlib import Path

import pytest
from accounting import assert_accounted
from faulty import FULL_SCALE, c_library, scaled
from harness import notes

# A launch may cost 150 ns without a stack and 2 us with one. A server's core runs some six instructions a nanosecond.
INSTRUCTION_BUDGET = {"off": 150 * 6, "on": 2000 * 6}
# More than one of the ring's blocks holds.
STEPPED_LAUNCHES = 240

WATCHED = """
import ctypes, heap, json, threading
loops, watcher = ctypes.CDLL(os.environ["LOOPS"]), ctypes.CDLL(os.environ["PPING_CUPTI"])
watcher.watch.restype = ctypes.POINTER(ctypes.c_long)
with gpu.capture() as graph:
    reduce(500)
executable = graph.instantiate()

def work(seen, rounds):
    gpu.call("cuCtxSetCurrent", gpu.context)
    for name, launches, replays, is_stepping in rounds:
        counts = watcher.watch(is_stepping)
        loops.launch(saxpy.handle, launches)
        loops.replay(executable.handle, replays)
        seen[name] = dict(zip(["callbacks", "allocations", "system_calls", "locks", "instructions"], counts[:5]))
    watcher.watch(False)

level, rounds, seen = heap.used(), json.loads(os.environ["ROUNDS"]), [{}, {}]
threads = [threading.Thread(target=work, args=pair) for pair in zip(seen, rounds)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
heap.assert_returns_to(level)
print(json.dumps(seen))
sys.exit(3)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it steps through x86 instructions")
@pytest.mark.parametrize(
    ("state", "stacks"), [("absent", "off"), ("working", "on"), ("working", "off"), ("stopped", "off")]
)
def test_a_warm_launch_allocates_nothing_makes_no_system_call_and_takes_no_lock(pping, state, stacks):
    """https://github.com/parca-dev/parca-agent/issues/3213"""
    # Where nobody reads, this is more than the ring holds.
    launches, replays = scaled((20_000 if state == "working" else 170_000, 20), (500_000, 5_000))
    stepped = STEPPED_LAUNCHES if FULL_SCALE or (state, stacks) == ("working", "off") else 10
    cold, warm = ("cold", 1, 1, False), ("warm", launches, replays, False)
    rounds = [[cold, warm, ("stepped", stepped, 2, True)], [("cold", 1, 1, stacks == "off"), warm]]
    watcher = c_library(pping, "callback_watch", needs="libcupti.so.13")
    env = {"LD_PRELOAD": watcher, "PPING_CUPTI": watcher, "PPING_STACKS": stacks, "PPING_RECORD": "none"}
    env |= {"LOOPS": c_library(pping, "loops"), "ROUNDS": json.dumps(rounds)}
    # So many nodes would switch the timing to whole graphs, and the one replay that does so writes a note.
    env |= {"PPING_GRAPHS": "nodes"} if FULL_SCALE else {}

    collector = None if state == "absent" else pping.collect()
    if state == "stopped":
        collector.send_signal(signal.SIGSTOP)
    engine = pping.engine(WATCHED, env)
    lines = engine.finish(status=3).splitlines()
    first, second = json.loads(engine.stdout)

    for counts in (first["warm"], second["warm"]):
        assert (counts["callbacks"], counts["allocations"]) == (2 * (launches + replays), 0)
    counts = first["stepped"]
    assert (counts["allocations"], counts["system_calls"], counts["locks"]) == (0, 0, 0)
    assert 0 < counts["instructions"] / (stepped + 2) <= INSTRUCTION_BUDGET[stacks]
    # The watcher does see such things: a new thread asks for its id, and the first launch of all defines its kernel.
    assert first["cold"]["allocations"] + second["cold"]["allocations"] > 0
    assert stacks == "on" or second["cold"]["system_calls"] > 0

    if state == "absent":
        assert len(lines) == 1 and "no collector" in lines[0]
        return
    collector.send_signal(signal.SIGCONT)
    pping.complete(collector)
    report = pping.report()
    sent = {"saxpy": 2 * (1 + launches) + stepped, "reduce": 500 * (2 * (1 + replays) + 2)}
    assert assert_accounted(report, sent)
    assert state == "working" or report["loss"]["records"] > 0


def resident_megabytes(process):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10


def test_replays_of_an_unknown_graph_leave_nothing_behind(pping):
    """https://github.com/triton-lang/triton/pull/9793"""
    # The collector remembers 800,000 launches at most, so only the full scale gets as far as forgetting them.
    rounds, replays = scaled(2, 40), 100_000
    body = f"""
        import ctypes, heap
        graph = gpu.Graph()
        graph.add_kernel(saxpy)
        executable, level = graph.instantiate(), heap.used()
        for _ in range({rounds}):
            ctypes.CDLL({c_library(pping, "loops")!r}).replay(executable.handle, {replays})
            heap.assert_returns_to(level)
            gpu.pause()
        sys.exit(3)
    """
    collector = pping.collect("--retain", "5s")
    faults = ["graph_callbacks_withheld", "dropped_records=100", f"correlation_wrap={replays}"]
    engine, resident = pping.engine(body, {"PPING_RECORD": "none"}, faults=faults), []
    for _ in range(rounds):
        engine.paused()
        # It answers between two passes over the ring.
        pping("ctl", "status", "--socket", pping.folder / "socket")
        resident.append(resident_megabytes(collector))
        engine.resume()
    assert engine.finish(status=3) == ""
    pping.complete(collector)

    report, sent = pping.report(), rounds * replays
    assert assert_accounted(report, {"saxpy": sent})
    assert (report["loss"]["records"], report["loss"]["unmatched_kernels"]) == (sent // 100, 0)
    if FULL_SCALE:
        assert max(resident[20:]) <= 1.25 * max(resident[:20]), resident
        forgotten = int(re.search(r"(\d+) pending launches were discarded", notes(report))[1])
        assert sent - 800_000 <= forgotten <= sent


def test_no_record_joins_a_launch_from_before_the_ids_wrapped(pping):
    """https://github.com/triton-lang/triton/pull/9793"""
    body = """
        graph = gpu.Graph()
        graph.add_kernel(saxpy)
        replay = graph.instantiate()
        def before(): replay(1000)
        def after(): replay(3000)
        before(); after()
    """
    report = pping.run(body, faults=["graph_callbacks_withheld", "dropped_records=100", "correlation_wrap=1010"])
    sites = report["kernels"][0]["call_sites"]
    callers = {
        frame["function"]: row["launches"]
        for site in sites
        for row in site["replayed_from"]
        for frame in row["frames"]
        if frame["function"] in ("before", "after")
    }
    assert all(site["via_graph"] and site["frames"] == [] for site in sites)
    assert callers == {"before": 990, "after": 2970}
    assert assert_accounted(report, {"saxpy": 4000})
