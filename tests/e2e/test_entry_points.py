"""Steps, annotations, roles and ranks, from the library's C entry points to the report."""

import signal
import textwrap

import pytest
from harness import ENGINE_PYTHON, NS_PER_LAUNCH, assert_exact, cubin, notes, wait_until


def without_cuda(pping, body):
    """A script that has not initialized CUDA. `work()` does so, and launches twice."""
    prelude = "import os, signal, sys, time\nimport gpu, marks\n"
    prelude += f"def work():\n    gpu.start({str(cubin())!r}).function('saxpy')(2)\n"
    (pping.folder / "plain.py").write_text(prelude + textwrap.dedent(body))
    return [ENGINE_PYTHON, pping.folder / "plain.py"]


def by_phase(report):
    return {group["phase"]: (group["count"], group["launches"]) for group in report["steps"]["phases"]}


def standings(report):
    return {process["name"]: (process["role"], process["rank"]) for process in report["processes"]}


@pytest.mark.parametrize("mode", ["both", "sample"])
def test_kernels_belong_to_the_step_that_launched_them(pping, mode):
    body = """
        import marks, threading
        marks.end()
        scale(5)
        with gpu.capture() as graph:
            reduce(3)
        replay = graph.instantiate()
        marks.begin(prefill=100, requests=1); saxpy(2); marks.end(); marks.end()
        scale(1)
        for _ in range(4):
            marks.begin(decode=8, requests=8); replay()
        other = threading.Thread(target=marks.begin, args=(7, 1, 2))
        other.start(); other.join()
        saxpy(); marks.end()
    """
    report = pping.run(body, "--mode", mode)
    assert by_phase(report) == {"prefill": (1, 2), "decode": (4, 12), "mixed": (1, 1)}
    steps = report["steps"]
    assert (steps["count"], steps["startup"]["launches"], steps["between"]["launches"]) == (6, 5, 1)
    decode = pping.report("--phase", "decode", "--tokens", "8")
    assert [(row["name"], row["launches"]) for row in decode["kernels"]] == [("reduce", 12)]
    if mode == "both":
        assert decode["totals"]["time_ns"] == 12 * NS_PER_LAUNCH["reduce"]


def test_copies_belong_to_the_step_of_their_call_or_replay(pping):
    body = """
        import marks
        memory, size = gpu.allocate(64), gpu.c_size_t
        with gpu.capture() as graph:
            saxpy()
            gpu.call("cuMemsetD8Async", memory, 0, size(32), gpu.stream)
        replay = graph.instantiate()
        marks.begin(prefill=9); gpu.call("cuMemcpyHtoD_v2", memory, bytes(64), size(64))
        marks.begin(decode=1); replay(3); marks.end()
    """
    pping.run(body)
    for phase, expected in [("prefill", (1, 64)), ("decode", (3, 96))]:
        assert [(row["count"], row["bytes"]) for row in pping.report("--phase", phase)["transfers"]] == [expected]


def test_only_real_switches_of_the_profiler_open_and_close_ranges(pping):
    body = """
        for call, launches in [("Stop", 1), ("Start", 2), ("Start", 4), ("Stop", 8), ("Stop", 16), ("Start", 32)]:
            gpu.call("cuProfiler" + call); saxpy(launches)
    """
    report = pping.run(body, "--capture-range", "cudaProfilerApi")
    assert [part["launches"] for part in report["capture_ranges"]] == [6, 32]


def test_a_killed_process_without_cuda_loses_nothing(pping):
    body = """
        marks.annotate(role="worker", rank=3, world_size=4, parallel={"tp": 1, "pp": 1}, unknown=[1])
        for _ in range(10):
            marks.begin(decode=2, requests=2); marks.end()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    report = pping.run(without_cuda(pping, body), status=-signal.SIGKILL)
    (process,) = report["processes"]
    assert [process[key] for key in ("role", "rank", "world_size", "parallel")] == ["worker", 3, 4, {"tp": 1, "pp": 1}]
    assert by_phase(report) == {"decode": (10, 0)}
    assert "exit handlers" not in notes(report) and not report["loss"]["is_lower_bound"]


def test_a_later_collector_learns_the_role_of_a_process_without_cuda(pping):
    first = pping.collect(capture="first")
    body = """
        marks.annotate_bytes(b' { "role": "api server" }')
        marks.begin(prefill=1); marks.end(); gpu.pause()
        marks.begin(decode=1); marks.end(); gpu.pause()
    """
    engine = pping.engine(without_cuda(pping, body))
    engine.paused()
    pping.complete(first)
    second = pping.collect()
    engine.resume()
    engine.paused()
    wait_until(lambda: (pping.report()["steps"] or {}).get("count") or pping.report()["processes"])
    engine.finish()
    pping.complete(second)
    report = pping.report()
    assert by_phase(report) == {"decode": (1, 0)} and report["processes"][0]["role"] == "api server"


def test_children_forked_before_cuda_start_afresh(pping):
    body = """
        marks.annotate(role="engine core")
        marks.push("the parent's"); marks.begin(prefill=5)
        for rank in range(2):
            if (child := os.fork()) == 0:
                marks.annotate(rank=rank)
                marks.begin(decode=1); marks.push("own"); work(); marks.pop(); marks.end()
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        marks.end()
    """
    report = pping.run(without_cuda(pping, body))
    assert_exact(report, {"saxpy": 4})
    assert {(row["role"], row["rank"]) for row in report["processes"]} == {("engine core", None), (None, 0), (None, 1)}
    assert {step["number"] for step in report["steps"]["each"]} == {1}
    assert [(row["name"], row["within"], row["launches"]) for row in report["ranges"]] == [("own", [], 4)]


@pytest.mark.parametrize("env", [{"PPING_DISABLE": "1"}, {"CUDA_INJECTION64_PATH": "libc.so.6"}])
def test_the_entry_points_do_nothing_when_profiling_is_off(pping, env):
    body = """
        marks.begin(1); marks.annotate(rank=0); marks.push("x"); marks.pop(); marks.end()
        print("memfd:pping" in open("/proc/self/maps").read())
    """
    library = {"TEST_LIBRARY": pping.injection()["CUDA_INJECTION64_PATH"]}
    engine = pping.engine(without_cuda(pping, body), env=env | library)
    assert (engine.finish(), engine.stdout) == ("", "False\n")


def test_bad_annotations_are_noted_once_and_harm_nothing(pping):
    body = """
        marks.annotate_bytes(None)
        marks.annotate_bytes(b'{"rank": 7}'.ljust(16_001))
        for text in [b'{"rank": "one"}', b"[]", b"", b"\\xff", b'{"a":' + b"[" * 9000]:
            marks.annotate_bytes(text)
        marks.annotate_bytes(b'{"world_size": 2, "rank": 1}'.ljust(16_000))
        work()
    """
    report = pping.run(without_cuda(pping, body))
    assert (report["processes"][0]["rank"], report["loss"]["records"]) == (1, 2)
    assert notes(report).count("at most 16000 bytes") == notes(report).count("were fully or partly ignored") == 1
    assert 'string "one"' in notes(report)


GRID = {f"X::Worker_PP{pp}_TP{tp}_EP{tp}": ("worker", 3 * pp + tp) for pp in range(2) for tp in range(3)}
TITLES = [
    GRID,
    # Another host has the rest, so the size of a pipeline stage is unknown.
    {"VLLM::Worker_PP0_TP1": ("worker", 1), "VLLM::Worker_PP1_TP0": ("worker", None)},
    {"VLLM::EngineCore_DP1": ("engine core", 1), "VLLM::APIServer_0": ("api server", None)},
    {"sglang::scheduler_ATTN_CP0_TP2": ("scheduler", 2), "ray::WorkerDict": (None, None)},
]


@pytest.mark.parametrize("expected", TITLES)
def test_titles_give_roles_and_ranks(pping, expected):
    body = f"""
        for title in {list(expected)}:
            if os.fork() == 0:
                marks.set_title(title.partition("_")[0]); work(); marks.set_title(title)
                sys.exit(0)
        while True:
            try: os.wait()
            except ChildProcessError: break
    """
    assert standings(pping.run(without_cuda(pping, body))) == expected


def test_a_worker_that_is_killed_after_its_first_launch_keeps_its_rank(pping):
    body = "import marks; marks.set_title('VLLM::Worker_TP1'); saxpy(); os.kill(os.getpid(), 9)"
    assert standings(pping.run(body, status=-signal.SIGKILL)) == {"VLLM::Worker_TP1": ("worker", 1)}


@pytest.mark.parametrize(
    ("env", "body", "expected"),
    [
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, "", (5, 8)),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, "", (1, 2)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, "marks.set_title('VLLM::Worker_TP1')", (1, None)),
        ({"RANK": "5", "WORLD_SIZE": "8"}, "marks.set_title('VLLM::Worker_TP1'); marks.annotate(rank=9)", (9, None)),
    ],
)
def test_annotations_beat_titles_which_beat_variables(pping, env, body, expected):
    (process,) = pping.run(without_cuda(pping, body + "\nwork()"), env=env)["processes"]
    assert (process["rank"], process["world_size"]) == expected
