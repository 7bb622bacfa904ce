"""Tracing and the launch callback: every way to launch, records without times, clock steps and odd names."""

import datetime
import re
import time

import pytest
from faulty import LAUNCHES, c_library, logged, logging, run, run_beside
from harness import KERNELS, assert_exact, kernels, notes

GRAPH_WITH_COPIES = """
source, target = gpu.allocate(64), gpu.allocate(64)
with gpu.capture() as graph:
    saxpy()
    gpu.call("cuMemcpyDtoDAsync_v2", target, source, gpu.c_size_t(64), gpu.stream)
    gpu.call("cuMemsetD8Async", source, 0, gpu.c_size_t(64), gpu.stream)
replay = graph.instantiate()
"""


def callers(site):
    return [frame["function"] for frame in site["frames"]]


@pytest.mark.parametrize(("mode", "faults"), [("trace", []), ("both", []), ("auto", []), ("sample", ["no_permission"])])
def test_graphs_with_copies_do_not_use_up_the_pool_of_timing_memory(pping, mode, faults):
    """https://github.com/parca-dev/parcagpu/issues/23"""
    faults = ["graph_pool_limit=300", *faults]
    report = pping.run(GRAPH_WITH_COPIES + "replay(1000)", "--mode", mode, cupti_version=130001, faults=faults)
    assert_exact(report, {"saxpy": 1000}, ["sample", "trace"] if mode in ("both", "auto") else ["trace"])
    assert {row["kind"]: row["count"] for row in report["transfers"]} == {"device to device": 1000, "memset": 1000}


@pytest.mark.parametrize("nth", [1, 2, 3, 4])
def test_kernels_are_not_traced_if_copies_or_memsets_cannot_be(pping, nth):
    """https://github.com/parca-dev/parcagpu/issues/23"""
    faults = ["graph_pool_limit=300", {"call": "cuptiActivityEnable", "code": 999, "nth": nth}]
    report = pping.run(GRAPH_WITH_COPIES + "replay(10_000)", cupti_version=130001, faults=faults)
    assert_exact(report, {"saxpy": 10_000}, ["sample"])
    assert "tracing is off" in notes(report) and report["transfers"] == []


def test_a_pool_that_leaks_regardless_is_reported_with_the_time_from_which_timing_was_lost(pping):
    """https://github.com/parca-dev/parcagpu/issues/23"""
    body = GRAPH_WITH_COPIES + "replay(100); time.sleep(1.1); print(time.time()); replay(900); print(time.time())"
    report = pping.run(body, cupti_version=130001, faults=["graph_leak=300"])
    (saxpy,) = report["kernels"]
    assert (saxpy["launches"], saxpy["timed_launches"], saxpy["time_ns"]["total"]) == (1000, 100, 100 * 12_000)
    since = re.search(r"timing was lost .* first at (\S+)Z:", notes(report))[1]
    before, after = map(float, pping.last.stdout.split())
    assert int(before) <= datetime.datetime.fromisoformat(f"{since}+00:00").timestamp() <= after
    assert "900 of 1000 launches have no GPU time" in notes(report)


@pytest.mark.parametrize("mode", ["sample", "both"])
@pytest.mark.parametrize("layers", [[], ["runtime_callbacks"]], ids=["driver", "runtime"])
def test_every_way_to_launch_counts_each_execution_once(pping, mode, layers):
    """https://github.com/parca-dev/parcagpu/commit/2c97ad261dc6d38fa603717f9dfbf123212cfd99"""
    body = """
        config = (gpu.c_uint * 14)(1, 1, 1, 128, 1, 1)
        for suffix in ["", "_ptsz"]:
            saxpy(entry=f"cuLaunchKernel{suffix}")
            saxpy(entry=f"cuLaunchCooperativeKernel{suffix}")
            gpu.call(f"cuLaunchKernelEx{suffix}", config, saxpy.handle, None, None)
        # CUDA_LAUNCH_PARAMS begins as a kernel node's parameters do.
        gpu.call("cuLaunchCooperativeKernelMultiDevice", saxpy.params(), 1, 0)
        gpu.call("cuLaunch", saxpy.handle)
        gpu.call("cuLaunchGrid", saxpy.handle, 2, 2)
        gpu.call("cuLaunchGridAsync", saxpy.handle, 2, 2, gpu.stream)
        def forward():
            reduce(3)
        with gpu.capture() as graph:
            forward()
        for entry in ["cuGraphLaunch", "cuGraphLaunch_ptsz"]:
            graph.instantiate()(50, entry=entry)
    """
    report = pping.run(body, "--mode", mode, "--record", "api", faults=layers)
    assert_exact(report, {"saxpy": 10, "reduce": 300}, ["sample"] if mode == "sample" else ["sample", "trace"])
    (site,) = kernels(report)["reduce"]["call_sites"]
    assert (site["launches"], site["via_graph"], report["loss"]["unmatched_kernels"]) == (300, True, 0)
    assert "forward" in callers(site)


def test_a_record_without_a_known_launch_is_kept_and_marked(pping):
    """https://github.com/wolfpld/tracy/pull/1318"""
    report = pping.run("saxpy(100)", faults=["unannounced_launches=10"])
    assert_exact(report, {"saxpy": 100})
    sites = [(site["launches"], bool(site["frames"])) for site in report["kernels"][0]["call_sites"]]
    assert (sites, report["loss"]["unmatched_kernels"]) == ([(90, True), (10, False)], 10)


@pytest.mark.parametrize("faults", [["zero_times=10"], ["inverted_times=10"], ["zero_times=20", "zero_end_times=10"]])
def test_records_without_times_count_as_launches_but_add_no_time(pping, faults):
    """https://github.com/pytorch/kineto/issues/109 and https://github.com/NVIDIA/nvidia-resiliency-ext/pull/115"""
    began = time.time_ns()
    report = pping.run("saxpy(100); scale(3)", faults=faults, kernels=KERNELS | {"scale": {"timed": False}})
    saxpy, scale = report["kernels"]
    assert (saxpy["launches"], saxpy["timed_launches"]) == (100, 90)
    assert saxpy["time_ns"] == dict.fromkeys(saxpy["time_ns"], pytest.approx(12_000, rel=0.01)) | {"total": 90 * 12_000}
    assert (scale["launches"], scale["time_ns"], scale["share"]) == (3, None, None)
    assert "13 of 103 launches have no GPU time" in notes(report)
    for span in (report["window"]["events"], report["timeline"]["span"]):
        assert began < span["from_ns"] <= span["to_ns"] < time.time_ns()

    if len(faults) == 2:
        views = [[], ["--kernel", "scale"], ["--timeline"], ["--tree"], ["--by", "call-site"]]
        commands = [["report", "capture", *view] for view in views]
        commands += [["export", "capture", "--format", name, "-o", "-"] for name in ("chrome", "folded")]
        for command in [*commands, ["stats", "capture"], ["diff", "capture", "capture"]]:
            assert not re.search(r"\b(nan|inf|infinity)\b", pping(*command).stdout, re.IGNORECASE), command


def test_the_fiftieth_capture_is_as_complete_as_the_first(pping):
    """https://github.com/pytorch/pytorch/issues/192021"""
    body = """
        for _ in range(50):
            gpu.call("cuProfilerStart"); saxpy(20); gpu.call("cuProfilerStop")
            time.sleep(0.03)
    """
    faults = logging("cuptiActivityRegisterTimestampCallback", "cuptiActivityRegisterCallbacks")
    report = pping.run(body, "--capture-range", "cudaProfilerApi", faults=faults)
    assert_exact(report, {"saxpy": 1000})
    assert [row["launches"] for row in report["capture_ranges"]] == [20] * 50
    assert_exact(pping.report("--range", 50), {"saxpy": 20})
    assert logged(pping) == ["cuptiActivityRegisterCallbacks"]


def test_records_on_another_clock_are_counted_as_untimed(pping):
    """https://github.com/pytorch/pytorch/issues/192021"""
    report = pping.run("saxpy(100)", faults=["shifted_times=25"])
    (saxpy,) = report["kernels"]
    assert (saxpy["launches"], saxpy["timed_launches"], saxpy["time_ns"]["total"]) == (100, 96, 96 * 12_000)
    assert "4 of 100 launches have no GPU time" in notes(report) and "on another clock" in notes(report)
    assert report["timeline"]["span"]["to_ns"] < time.time_ns()


def test_a_clock_step_during_a_kernel_is_noticed_and_gives_no_negative_duration(pping):
    """https://github.com/pytorch/pytorch/issues/192021"""
    report = pping.run("saxpy(100)", faults=["clock_step=50"])
    (saxpy,) = report["kernels"]
    assert (saxpy["launches"], saxpy["timed_launches"]) == (100, 99)
    assert (saxpy["time_ns"]["min"], saxpy["time_ns"]["max"]) == (12_000, 12_000)
    assert "the clock was stepped back" in notes(report)


def test_a_clock_step_between_kernels_is_noticed(pping):
    """https://github.com/pytorch/pytorch/issues/192021"""
    body = """
        def await_flushes(count):
            while not os.path.exists("calls.log") or len(open("calls.log").readlines()) < count:
                time.sleep(0.01)
            return len(open("calls.log").readlines())
        saxpy(100)
        flushes = await_flushes(1)
        gpu.ctypes.c_int.in_dll(gpu.ctypes.CDLL(None), "has_stepped").value = 1
        await_flushes(flushes + 3)
        reduce(50)
        print("result")
        sys.exit(3)
    """
    env = {"LD_PRELOAD": c_library(pping, "clock_step")}
    report, _ = run_beside(pping, body, env=env, faults=logging("cuptiActivityFlushAll"))
    assert_exact(report, LAUNCHES)
    assert "the system clock was stepped by -60 s" in notes(report)


@pytest.mark.parametrize("mode", ["sample", "both"])
@pytest.mark.parametrize("name", ["null_symbol_name", "transient_symbol_name"])
def test_symbol_names_are_read_only_in_kernel_launches_and_copied_at_once(pping, name, mode):
    """https://github.com/llnl/Caliper/pull/294"""
    report = run(pping, "garbage_symbol_name", "runtime_callbacks", name, flags=["--mode", mode, "--record", "all"])
    assert_exact(report, LAUNCHES, ["sample"] if mode == "sample" else ["sample", "trace"])


@pytest.mark.parametrize(
    ("fault", "prefix"),
    [("long_symbol_name", "x" * 65536), ("non_utf8_symbol_name", r"\xff\xfe")],
    ids=["long", "not UTF-8"],
)
def test_odd_names_that_differ_only_at_the_end_stay_distinct(pping, fault, prefix):
    """https://github.com/llnl/Caliper/pull/294"""
    report = run(pping, "garbage_symbol_name", fault, flags=["--mode", "sample"])
    launched = {name: row["launches"] for name, row in kernels(report).items() if row["launches"]}
    assert launched == {prefix + name: count for name, count in LAUNCHES.items()}
