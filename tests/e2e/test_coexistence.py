"""What else is in the engine's process: other profilers, other copies of CUPTI, and forks."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from accounting import assert_accounted
from faulty import LAUNCHES, WORK, c_library, cupti_functions, logged, logging, run_beside
from harness import PROGRAMS, assert_exact, cubin, kernels, notes, wait_until

SHOW_CUPTI = """
with open("mapped", "w") as file:
    print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libcupti" in line}, file=file)
"""


def script_with(pping, first, body):
    """An engine that runs `first` before cuInit."""
    command = pping.script(body)
    command[1].write_text(f"import ctypes\n{first}\n{command[1].read_text()}")
    return command


def standin_copy(pping, folder, *names):
    (pping.folder / folder).mkdir(parents=True)
    for name in names:
        shutil.copy(Path(pping.injection()["LD_LIBRARY_PATH"], name), pping.folder / folder)
    return pping.folder / folder


@pytest.mark.parametrize(("version", "holder"), [(130001, "; it is Rival"), (27, "")])
def test_a_profiler_that_came_first_is_left_alone_and_named(pping, version, holder):
    """https://github.com/pytorch/pytorch/issues/117935"""
    first = f"rival = ctypes.CDLL({c_library(pping, 'foreign_client', needs='libcupti.so.13')!r})\n"
    first += f"assert rival.subscribe({bool(holder)}) == 0 and rival.start_trace() == 0"
    body = """
        saxpy(100)
        time.sleep(0.3)
        open("calls.log", "a").write("end\\n")
        assert rival.end_trace() == 0
        assert [ctypes.c_int.in_dll(rival, name).value for name in ("callbacks", "kernels")] == [200, 100]
        print("result")
        sys.exit(3)
    """
    faults = logging(*cupti_functions())
    report, (line,) = run_beside(pping, script_with(pping, first, body), cupti_version=version, faults=faults)
    assert "another profiler is using CUPTI" in line and f"returned 39){holder};" in line
    assert line.removeprefix("pping: ") in notes(report)
    assert (report["kernels"], report["source"]["modes"]) == ([], [])

    calls = logged(pping)
    ours = calls[calls.index("cuptiGetVersion") : calls.index("end")]
    assert ours == ["cuptiGetVersion", "cuptiSubscribe_v2" if holder else "cuptiSubscribe"]
    rivals_last_calls = ["Disable", "FlushAll", "GetNextRecord"]
    assert set(calls[calls.index("end") + 1 :]) == {f"cuptiActivity{call}" for call in rivals_last_calls}


def test_a_refused_profiler_that_takes_tracing_over_is_reported_instead_of_an_idle_gpu(pping):
    """https://github.com/NVIDIA/TensorRT-LLM/issues/9073"""
    body = f"""
        saxpy(40)
        gpu.pause()
        # This leaves one of our buffers with CUPTI, which will hand it to the rival.
        saxpy(10)
        rival = gpu.ctypes.CDLL({c_library(pping, "foreign_client", needs="libcupti.so.13")!r})
        assert rival.subscribe(True) == 39 and rival.start_trace() == 0
        saxpy(1000)
        assert rival.end_trace() == 0 and gpu.ctypes.c_int.in_dll(rival, "kernels").value >= 1000
        for _ in range(50):
            saxpy()
            time.sleep(0.005)
        sys.exit(3)
    """
    collector, engine = pping.collect(), pping.engine(body)
    engine.paused()
    wait_until(lambda: pping.report()["totals"]["timed_launches"] == 40)
    engine.finish(status=3)
    pping.complete(collector)
    report = pping.report()
    assert (report["totals"]["launches"], report["totals"]["samples"]) == (1100, 55_000)
    assert not assert_accounted(report, {"saxpy": 1100}) and "took over tracing" in notes(report)
    # The time after the last record is not shown at all, or not as idle.
    timeline = report["timeline"]
    assert timeline["unknown_ns"] >= 0.25e9 or timeline["span"]["to_ns"] < report["window"]["events"]["to_ns"] - 0.25e9


@pytest.mark.parametrize("is_mapped", [True, False])
def test_an_older_libcupti_that_is_first_on_the_path_is_not_loaded(pping, is_mapped):
    """https://github.com/pytorch/pytorch/issues/118982"""
    standin = Path(pping.injection()["LD_LIBRARY_PATH"])
    toolkit = standin_copy(pping, "cuda-12/lib64", "libcupti.so.12")
    (toolkit / "libcupti.so").symlink_to("libcupti.so.12")
    wheel = standin_copy(pping, "site-packages/nvidia/cu13/lib", "libcupti.so.13")
    right = (wheel if is_mapped else standin) / "libcupti.so.13"
    command = script_with(pping, f"ctypes.CDLL({str(right)!r})" if is_mapped else "", SHOW_CUPTI + WORK)
    report, lines = run_beside(pping, command, env={"LD_LIBRARY_PATH": f"{toolkit}:{standin}", "CUDA_HOME": "/none"})
    assert_exact(report, LAUNCHES)
    assert (pping.folder / "mapped").read_text().split() == [str(right.resolve())]
    assert (report["environment"]["cupti_path"], lines) == (str(right), [])


def test_a_mapped_libcupti_is_used_even_if_it_is_the_older(pping):
    """https://github.com/pytorch/pytorch/issues/118982"""
    private = standin_copy(pping, "site-packages/nvidia/cuda_cupti/lib", "libcupti.so.12") / "libcupti.so.12"
    report, _ = run_beside(pping, script_with(pping, f"ctypes.CDLL({str(private)!r})", SHOW_CUPTI + WORK))
    assert (pping.folder / "mapped").read_text().split() == [report["environment"]["cupti_path"]] == [str(private)]


@pytest.mark.skipif(os.path.exists("/usr/local/cuda"), reason="this machine has a toolkit")
def test_without_any_libcupti_one_line_says_where_to_get_one(pping):
    """https://github.com/pytorch/pytorch/issues/118982"""
    report, (line,) = run_beside(pping, env={"LD_LIBRARY_PATH": str(standin_copy(pping, "driver", "libcuda.so.1"))})
    assert "no libcupti was found" in line and "pip install" in line and "no libcupti was found" in notes(report)


@pytest.mark.parametrize("code", [2, 15, 999])
def test_a_libcupti_that_does_not_suit_is_named_with_its_version_and_the_code(pping, code):
    """https://github.com/triton-lang/triton/issues/8953"""
    report, (line,) = run_beside(pping, cupti_version=130001, faults=[{"call": "cuptiSubscribe_v2", "code": code}])
    path = f"{pping.injection()['LD_LIBRARY_PATH']}/libcupti.so.13"
    assert all(part in line for part in (path, "CUPTI 13.0.1", f"returned {code})", "Set PPING_CUPTI"))
    assert line.removeprefix("pping: ") in notes(report)
    assert (report["kernels"], report["source"]["modes"]) == ([], [])


def shared_memories(process):
    """How many rings it has mapped, and how many descriptors of them it holds."""
    folder = Path(f"/proc/{process.pid}")
    descriptors = sum("memfd:pping" in os.path.realpath(link) for link in folder.glob("fd/*"))
    return (folder / "maps").read_text().count("memfd:pping"), descriptors


def test_each_worker_has_a_stream_of_its_own_however_it_starts_and_ends(pping):
    """https://github.com/vllm-project/vllm/pull/23802 and https://github.com/GitM-Labs/runtime/pull/64"""
    collector = pping.collect()
    engine = pping.engine([sys.executable, "-Wignore", PROGRAMS / "workers.py", cubin(), c_library(pping, "loops")])
    assert [engine.process.stdout.readline() for _ in range(4)] == ["launched\n"] * 4
    assert wait_until(lambda: shared_memories(collector)[0] == 4)

    def has_all_arrived():
        totals = pping.report()["totals"]
        return (totals["timed_launches"], totals["samples"]) == (50_000, 900_000)

    wait_until(has_all_arrived)
    assert engine.finish(status=3) == "" and engine.stdout == "[11, 12, 13, -9]\n"
    wait_until(lambda: shared_memories(collector) == (0, 0))
    pping.complete(collector)

    report = pping.report()
    assert len({process["pid"] for process in report["processes"]}) == len(report["processes"]) == 4
    assert_exact(pping.report("--rank", 1), {"saxpy": 1000, "reduce": 40_000})
    assert_exact(pping.report("--rank", 2), {"saxpy": 2000})
    for number in (3, 4):
        own = kernels(pping.report("--rank", number))
        assert (own["saxpy"]["timed_launches"], own["saxpy"]["samples"]) == (1000 * number, 50_000 * number)
        assert own["scale"]["launches"] == number
    assert notes(report).count("without running its exit handlers") == 2 and report["loss"]["is_lower_bound"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may lock this much memory")
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_program_that_locks_all_its_memory_does_not_pay_for_the_empty_part_of_ours(pping, when):
    lock = "assert ctypes.CDLL(None).mlockall(3) == 0  # MCL_CURRENT | MCL_FUTURE"
    body = f"""
        {lock if when == "after" else ""}
        saxpy(3)
        print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("RssShmem")))
    """
    assert_exact(pping.run(script_with(pping, lock if when == "before" else "", body)), {"saxpy": 3})
    # The ring has 24 MB, and the whole 634.
    assert 0 < int(pping.last.stdout) < 32 << 10
