"""NVTX ranges, made with NVIDIA's own headers and Python package."""

import shlex
import subprocess

from harness import ENGINE_PYTHON, NS_PER_LAUNCH, PROGRAMS, assert_exact, cubin, notes, tool
from stats_tables import stats_rows


def launches_by_path(report):
    return {(*row["within"], row["name"]): row["launches"] for row in report["ranges"]}


def c_engine(pping):
    headers = tool("nvtx/nvidia/cu13/include")
    compile = ["cc", "-shared", "-fPIC", f"-I{headers}", PROGRAMS / "nvtx_engine.c", "-o", "libannotated.so"]
    subprocess.run(compile, cwd=pping.folder, check=True)
    script = f"""if True:
        import ctypes, gpu
        annotated = ctypes.CDLL("./libannotated.so")
        annotated.before_cuda()
        saxpy = gpu.start({str(cubin())!r}).function("saxpy")
        annotated.with_cuda(ctypes.CFUNCTYPE(None, ctypes.c_int)(saxpy))
    """
    return [ENGINE_PYTHON, "-c", script]


def test_every_kind_of_range_through_the_c_headers(pping):
    report = pping.run(c_engine(pping))
    assert_exact(report, {"saxpy": 63})
    assert launches_by_path(report) == {
        ("outer",): 1 + 2 + 4,
        ("outer", "registered"): 2,
        ("outer", "registered", "wide 🚀"): 2,
        ("outer", "wide 🚀"): 4,
        ("handed over",): 8,
        ("handed over", "narrow"): 8,
        ("narrow",): 16,
    }
    assert {row["name"] for row in report["ranges"] if row["domain"] == "dömain"} == {"registered", "narrow"}
    assert "the main one" in [thread["name"] for thread in report["timeline"]["threads"]]
    assert {(row["Range"], row["Style"]): row["Instances"] for row in stats_rows(pping, "nvtx_sum")} == {
        (":outer", "PushPop"): "1",
        ("dömain:registered", "PushPop"): "1",
        (":wide 🚀", "PushPop"): "1",
        (":(unnamed)", "PushPop"): "2",
        (":handed over", "StartEnd"): "1",
        ("dömain:narrow", "StartEnd"): "1",
    }


def test_the_python_package_and_our_own_ranges_nest_and_select(pping):
    body = """
        import marks, nvtx, threading
        with gpu.capture() as graph, nvtx.annotate("capturing"):
            reduce(2)
        replay = graph.instantiate()

        @nvtx.annotate(domain="model", payload=3)
        def forward():
            saxpy(); replay()

        for _ in range(5):
            marks.push("batch"); forward(); nvtx.mark("done"); marks.pop()
        started = nvtx.start_range("request", color="red")
        other = threading.Thread(target=lambda: (gpu.call("cuCtxSetCurrent", gpu.context), scale(7)))
        other.start(); other.join()
        scale()
        nvtx.end_range(started)
    """
    report = pping.run(body)
    replayed = {("batch", "forward", "capturing"): 10}
    assert launches_by_path(report) == {("batch",): 15, ("batch", "forward"): 15, ("request",): 1} | replayed
    selected = pping.report("--range", "forward")
    assert selected["totals"]["time_ns"] == 5 * NS_PER_LAUNCH["saxpy"] + 10 * NS_PER_LAUNCH["reduce"]


def test_past_the_limits_work_counts_for_the_range_around(pping):
    body = """
        import marks
        assert [marks.push("deep") for _ in range(100)] == list(range(100))
        saxpy()
        assert [marks.pop() for _ in range(100)] == list(range(99, -1, -1))
        marks.push("é" * 300); saxpy(2); marks.pop()
        marks.push("known"); marks.pop()
        marks.push("loop")
        for index in range(17_000):
            marks.push(f"item {index}"); marks.pop()
        marks.push("too late"); scale(4); marks.push("known"); reduce(8)
    """
    report = pping.run(body, "--record", "none,nvtx")
    assert_exact(report, {"saxpy": 3, "scale": 4, "reduce": 8})
    deep = {("deep",) * depth: 1 for depth in range(1, 65)}
    assert launches_by_path(report) == deep | {("é" * 256,): 2, ("loop",): 12, ("loop", "known"): 8}
    assert notes(report).count("more than 64 deep") == notes(report).count("too many different ranges") == 1


def test_the_variables_that_collect_prints_are_enough_for_ranges(pping):
    collector = pping.collect()
    printed = shlex.split(collector.stderr.readline().partition("start programs with ")[2])
    standin = {
        name: value for name, value in pping.injection().items() if name in ("LD_LIBRARY_PATH", "PPING_SIMULATE")
    }
    command = pping.script("import nvtx\nwith nvtx.annotate('x'): saxpy(2)")
    assert pping.start(["env", *printed, *command], standin).wait(60) == 0
    pping.complete(collector)
    assert launches_by_path(pping.report()) == {("x",): 2}


def test_ranges_can_be_left_to_another_tool_or_switched_off(pping):
    body = "import nvtx\nwith nvtx.annotate('x'): saxpy()\nprint(os.environ.get('NVTX_INJECTION64_PATH'))"
    report = pping.run(body, env={"NVTX_INJECTION64_PATH": "/other/tool.so"})
    assert (report["ranges"], pping.last.stdout) == ([], "/other/tool.so\n")
    assert "/other/tool.so" in pping.last.stderr and "NVTX ranges are not recorded" in notes(report)
    (pping.folder / "capture").rename(pping.folder / "first")
    library = pping.injection()["CUDA_INJECTION64_PATH"]
    assert pping.run(body, env={"NVTX_INJECTION64_PATH": library, "PPING_RECORD": "-nvtx"})["ranges"] == []


def test_only_the_ranges_that_overlap_a_capture_range_are_kept(pping):
    body = """
        import marks
        for step in range(1, 5):
            marks.push(f"step {step}"); marks.begin(decode=1); saxpy(); marks.end(); marks.pop()
    """
    pping.run(body, "--steps", "2")
    assert [row["Range"] for row in stats_rows(pping, "nvtx_sum")] == [":step 2"]


def test_pytorchs_ranges_lose_their_counters_and_give_operators(pping):
    body = """
        import nvtx
        for call in range(17_000):
            nvtx.push_range(f"aten::view, op_id = {call}"); nvtx.pop_range()
        for call in range(3):
            nvtx.push_range(f"aten::mm, seq = 7, op_id = {call}, sizes = [[4, 8], [8, 16]]")
            saxpy(); scale()
            nvtx.pop_range()
    """
    report = pping.run(body)
    assert launches_by_path(report) == {("aten::mm, sizes = [[4, 8], [8, 16]]",): 6}
    [group] = pping.report("--by", "operator", "--range", "aten::mm")["groups"]
    assert (group["operator"], group["shapes"], group["calls"]) == ("aten::mm", [[4, 8], [8, 16]], 3)
    assert (group["flops"], group["time_ns"]) == (3 * 2 * 4 * 8 * 16, report["totals"]["time_ns"])
