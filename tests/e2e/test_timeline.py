"""Where the wall time went. Expected figures are arithmetic, on traces written here and on recorded ones."""

import gzip
import json
from decimal import Decimal

import pytest
from recordings import recording
from timelines import NCCL, PAGEABLE_DOWN, Trace, microseconds, ranks, report

PARTS = ["compute_ns", "communication_ns", "copies_ns", "unknown_ns", "idle_ns"]


def causes(idle):
    return microseconds(idle["causes"], "cause")


def test_each_instant_counts_once_and_overlap_is_told_apart(pping):
    trace = Trace()
    trace.kernel(0, 10, 110)
    trace.kernel(3, 80, 160, NCCL, stream=8)
    trace.copy((6, 8), 150, 180, "Memcpy HtoD (Pinned -> Device)")
    trace.kernel(198, 200, 210)
    timeline = report(pping, trace)["timeline"]
    assert [timeline[part] / 1000 for part in ["wall_ns", *PARTS]] == [200, 110, 50, 20, 0, 20]
    assert (timeline["overlapped_communication_ns"], timeline["overlapped_copies_ns"]) == (30_000, 10_000)
    delay = timeline["devices"][0]["launch_delay_ns"]
    assert (delay["min"], delay["max"], delay["total"]) == (2_000, 144_000, (10 + 77 + 144 + 2) * 1000)
    assert "200.0 us of wall time: GPU busy 90.0%, idle 10.0%" in pping("report", "rank-0.json").stdout


def test_each_gap_has_its_cause_and_the_hosts_code(pping):
    trace = Trace()
    trace.kernel(0, 10, 100)
    trace.kernel(5, 103, 200)
    trace.kernel(10, 207, 300, stream=8)
    trace.python("/srv/vllm/v1/core/sched/scheduler.py(216): schedule", 290, 360)
    trace.python("/srv/helpers.py(3): count", 310, 330)
    trace.python("/srv/model.py(9): prepare", 360, 390)
    trace.python("/lib/torch/nn/modules/module.py(1): _call_impl", 365, 385)
    trace.call("cudaGraphLaunch", 390, 430)
    trace.runs(434, 500)
    trace.runs(501, 600)
    trace.python("/srv/model.py(20): read_back", 440, 650)
    trace.call("cudaStreamSynchronize", 450, 605)
    trace.kernel(648, 650, 700)
    trace.kernel(660, 2700, 2800)
    timeline = report(pping, trace)["timeline"]
    idle = timeline["idle"]
    assert causes(idle) == {
        "launch_latency": 3 + 4,
        "stream_wait": 7,
        "host_late": 130,
        "graph_nodes": 1,
        "synchronization": 50,
        "unexplained": 2000,
    }
    assert microseconds(idle["host_code"], "name") == {
        "scheduler": 60,
        "prepare (model.py:9)": 30,
        "cudaGraphLaunch": 40,
        "cudaStreamSynchronize": 5,
        "read_back (model.py:20)": 43,
        "cudaLaunchKernel": 2,
    }
    (wait,) = idle["synchronizations"]
    assert (wait["site"]["name"], wait["wait_ns"], wait["idle_ns"]) == ("read_back (model.py:20)", 155_000, 50_000)
    assert [gap["duration_ns"] // 1000 for gap in timeline["longest_gaps"]] == [2000, 134, 50, 7, 3, 1]
    page = pping("report", "rank-0.json", "--timeline").stdout
    assert "scheduler" in page and "read_back (model.py:20)" in page and "Python tracing" in page


def test_a_blocking_copy_and_the_synchronization_after_it_are_one_wait(pping):
    trace = Trace()
    trace.kernel(0, 10, 500)
    trace.add("cpu_op", "aten::item", 15, 520)
    trace.copy((20, 510), 502, 504, PAGEABLE_DOWN)
    trace.call("cudaStreamSynchronize", 512, 515)
    trace.kernel(598, 600, 700)
    idle = report(pping, trace)["timeline"]["idle"]
    assert causes(idle) == {"launch_latency": 2, "synchronization": 96}
    assert [(row["count"], row["wait_ns"]) for row in idle["synchronizations"]] == [(1, 495_000)]


def test_ranges_that_differ_only_in_pytorchs_counters_are_one(pping):
    trace = Trace()
    trace.kernel(0, 10, 100)
    trace.add("user_annotation", "aten::mm, seq = 4, op_id = 7", 100, 130)
    trace.add("user_annotation", "aten::mm, op_id = 8", 130, 198)
    trace.kernel(198, 200, 300)
    code = report(pping, trace)["timeline"]["idle"]["host_code"]
    assert microseconds(code, "name") == {"aten::mm": 98, "cudaLaunchKernel": 2}


def test_idle_time_is_split_by_phase(pping):
    trace = Trace()
    steps = [(0, "step[EXTEND bs=1 toks=9]"), (1000, "step[DECODE bs=1]"), (2000, "step[DECODE bs=1]")]
    for start, name in steps:
        trace.add("user_annotation", name, start, start + 900)
        trace.kernel(start + 98, start + 100, start + 1000)
    timeline = report(pping, trace)["timeline"]
    assert {row["phase"]: (row["steps"], causes(row)) for row in timeline["phases"]} == {
        "prefill": (1, {}),
        "decode": (2, {"host_late": 200}),
    }
    decode = report(pping, trace, flags=["--phase", "decode"])["timeline"]
    assert (decode["wall_ns"], decode["idle_ns"]) == (2_000_000, 200_000)


def waiting(group):
    return {row["rank"]: (row["arrived_last"], row["waited_ns"] // 1000) for row in group["ranks"]}


@pytest.mark.parametrize("clocks", [[0, 0, 0], [0, 3_456, -7_000_000_000]])
@pytest.mark.parametrize("name", [NCCL, "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)"])
def test_the_rank_that_waits_least_arrived_last_whatever_the_clocks_say(pping, clocks, name):
    # Rank 2's recording begins three collectives late.
    traces = ranks([[300] * 20, [50] * 20, [0] * 3 + [250] * 17], clocks, name)
    (group,) = report(pping, *traces)["timeline"]["collectives"]
    assert (group["instances"], group["matched_by"]) == (20, "end times")
    assert waiting(group) == {1: (20, 0), 0: (0, 20 * 250), 2: (0, 17 * 200)}


def test_memory_has_its_peak_and_its_course(pping):
    trace = Trace()
    trace.kernel(0, 10, 500)
    for time, address, change in [(100, 64, 1000), (200, 128, 500), (300, 64, -1000), (400, 256, 200)]:
        trace.memory(time, address, change)
    (memory,) = report(pping, trace)["memory"]
    assert (memory["peak_bytes"], memory["peak_at_ns"]) == (1500, (trace.origin + 200) * 1000)
    assert list(dict.fromkeys(level["bytes"] for level in memory["over_time"])) == [1000, 1500, 500, 700]
    assert sum(site["at_peak_bytes"] for site in memory["sites"]) == 1500


SLEEPY = """
def first():
    saxpy()
def second():
    reduce()
first()
time.sleep(0.2)
second()
gpu.synchronize()
"""


def test_without_samples_a_capture_names_the_call_sites_around_a_gap(pping):
    timeline = pping.run(SLEEPY, "--mode", "trace", "--record", "-host")["timeline"]
    gap = timeline["longest_gaps"][0]
    assert (gap["cause"], gap["previous"], gap["next"]) == ("host_late", "saxpy", "reduce")
    assert gap["duration_ns"] > 190e6 and gap["host_code"][0]["kind"] == "between"
    assert (timeline["compute_ns"], sum(timeline[part] for part in PARTS)) == (15_000, timeline["wall_ns"])


@pytest.mark.parametrize(
    "profile", [{"kernels": {"scale": {"timed": False}}}, {"faults": ["dropped_records=2"]}], ids=["untimed", "lost"]
)
def test_work_without_a_time_does_not_pass_for_idle_time(pping, profile):
    timeline = pping.run("saxpy()\nscale()\ntime.sleep(0.1)\nsaxpy()", "--mode", "trace", **profile)["timeline"]
    assert timeline["unknown_ns"] > 90e6 and (timeline["idle_ns"], timeline["longest_gaps"]) == (0, [])


def test_the_time_between_capture_ranges_is_not_covered(pping):
    body = """
    for _ in range(2):
        gpu.call("cuProfilerStart")
        saxpy()
        gpu.call("cuProfilerStop")
        time.sleep(0.1)
    """
    timeline = pping.run(body, "--mode", "trace", "--capture-range", "cudaProfilerApi")["timeline"]
    assert (timeline["wall_ns"], timeline["idle_ns"]) == (24_000, 0)


def test_a_capture_knows_a_late_copy_without_recording_calls(pping):
    body = """
    def clear(address):
        gpu.call("cuMemsetD8Async", address, 0, gpu.c_size_t(64), gpu.stream)
    address = gpu.allocate(64)
    saxpy()
    time.sleep(0.1)
    clear(address)
    """
    idle = pping.run(body, "--mode", "trace")["timeline"]["idle"]
    assert causes(idle)["host_late"] > 90_000 and "unexplained" not in causes(idle)


def test_without_tracing_there_is_no_timeline(pping):
    assert pping.run(SLEEPY, "--mode", "sample")["timeline"] is None
    assert "needs tracing" in pping("report", "capture", "--timeline").stdout


def recorded(name):
    return recording(f"traces/{name}.json.gz")


@pytest.mark.parametrize("name", ["vllm-moe-rtx3090-graphs", "sglang-mi300x-decode-graph", "train-nccl-rank1"])
def test_a_recording_is_idle_whenever_none_of_its_operations_is_open(pping, name):
    with gzip.open(recorded(name)) as file:
        events = json.load(file, parse_float=Decimal)["traceEvents"]
    operations = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    edges = sorted([(event["ts"], 1) for event in operations] + [(e["ts"] + e["dur"], -1) for e in operations])
    idle, depth = 0, 0
    for (time, change), (following, _) in zip(edges, edges[1:], strict=False):
        depth += change
        idle += following - time if depth == 0 else 0
    timeline = pping.report(capture=recorded(name))["timeline"]
    # That file's step waits for 463 ms behind work from before the trace.
    assert timeline["unknown_ns"] // 1_000_000 == (463 if "mi300x" in name else 0)
    empty = timeline["idle_ns"] + timeline["unknown_ns"]
    assert (timeline["wall_ns"], empty) == ((edges[-1][0] - edges[0][0]) * 1000, idle * 1000)
    assert sum(row["time_ns"] for row in timeline["idle"]["causes"]) == timeline["idle_ns"]


def test_the_first_screen_of_a_vllm_trace_names_the_hosts_code_and_the_one_block_gemm(pping):
    page = " ".join(pping("report", recorded("vllm-moe-rtx3090-graphs")).stdout.split())
    for words in [
        "cudaGraphLaunch 0.3",
        "scheduler 0.1",
        "_to_list (gpu_model_runner.py:5474)",
        "384 launches have 1 block",
    ]:
        assert words in page


def test_collectives_are_matched_in_recordings_that_each_lack_some(pping):
    # Of the ten on each rank, five end within 0.4 ms of one on the other.
    both = pping.report(recorded("train-nccl-rank1"), capture=recorded("train-nccl-rank0"))
    (group,) = both["timeline"]["collectives"]
    waited = (62_783 - 57_924) + (11_727 - 8_370) + (36_158 - 13_838) + (63_644 - 62_163)
    assert waiting(group) == {1: (4, 42_744 - 42_496), 0: (1, waited)}


def test_an_engine_that_waits_for_requests_is_not_bound_by_its_host(pping):
    body = """
    import marks
    saxpy()
    for _ in range(6):
        time.sleep(0.05)
        with marks.step(prefill=8):
            reduce()
    """
    result = pping.run(body, "--mode", "trace")
    timeline = result["timeline"]
    assert timeline["compute_ns"] == 6 * 3_000
    assert causes(timeline["idle"])["between_steps"] >= 5 * 50_000
    assert timeline["longest_gaps"][0]["cause"] == "between_steps"
    assert {"launch_bound", "hidden_synchronization"}.isdisjoint(row["id"] for row in result["findings"])


def test_a_capture_says_who_held_the_memory_at_its_peak(pping):
    body = """
    def weights():
        return gpu.allocate(3 << 20)
    def scratch():
        return gpu.allocate(1 << 20)
    weights()
    gpu.call("cuMemFree_v2", scratch())
    saxpy()
    """
    rules = pping.folder / "rules.toml"
    rules.write_text('[[frame]]\nrole = "plumbing"\nfile = ["gpu.py"]\n')
    pping.run(body, "--mode", "trace", "--record", "memory")
    (memory,) = pping.report("--rules", rules)["memory"]
    held = [(site["site"]["name"].split()[0], site["at_peak_bytes"], site["freed_bytes"]) for site in memory["sites"]]
    assert (memory["peak_bytes"], held) == (4 << 20, [("weights", 3 << 20, 0), ("scratch", 1 << 20, 1 << 20)])
