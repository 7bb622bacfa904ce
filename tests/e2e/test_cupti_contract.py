"""What NVIDIA's headers and libraries ask of a client, beyond what a simple program shows."""

import shutil
from pathlib import Path

import pytest
from faulty import LAUNCHES, WORK, run, run_beside
from harness import assert_exact, cubin, kernels, notes, tool, wait_until


def install(pping, folder, *names):
    """Files of the stand-in, in a folder that is on no search path."""
    (pping.folder / folder).mkdir()
    for name in names:
        shutil.copy(Path(pping.injection()["LD_LIBRARY_PATH"], name), pping.folder / folder)
    return pping.folder / folder


def wheel_environment(pping, *beside):
    wheel = install(pping, "wheel", "libcupti.so.13", *beside)
    driver = install(pping, "driver", "libcuda.so.1")
    return {"PPING_CUPTI": str(wheel / "libcupti.so.13"), "LD_LIBRARY_PATH": str(driver)}


def test_a_wheels_cupti_samples_through_the_library_beside_it(pping):
    report, lines = run_beside(pping, env=wheel_environment(pping, "libnvperf_host.so"))
    assert_exact(report, LAUNCHES)
    assert lines == []


def test_without_that_library_sampling_is_off_and_the_doctor_says_why(pping):
    env = wheel_environment(pping)
    report, (line,) = run_beside(pping, env=env)
    assert_exact(report, LAUNCHES, ["trace"])
    cause = f"libnvperf_host.so, which is neither next to {env['PPING_CUPTI']}"
    assert "sampling is off" in line and cause in line
    env |= {"PPING_NVDISASM": "/no/nvdisasm"}
    said = pping("doctor", "--json", env=env).stdout
    assert cause in said and "see `libnvperf`" in said


def test_a_loaded_copy_of_another_release_turns_sampling_off(pping):
    foreign = tool("cupti/12.6.*/nvidia/*/lib/libnvperf_host.so")
    report, (line,) = run_beside(pping, env={"LD_PRELOAD": str(foreign)})
    assert_exact(report, LAUNCHES, ["trace"])
    assert "sampling is off" in line and str(foreign) in line


def test_records_are_fetched_from_a_cupti_that_only_fills_whole_buffers(pping):
    # What is not drained at the unload is lost, so the end of sampling cannot make up for it.
    body = WORK.replace('print("result")', 'module.unload()\nprint("result")')
    assert_exact(run(pping, "full_fetches_only", body=body), LAUNCHES)


def test_what_cupti_may_read_again_is_kept_and_reset(pping):
    samples = {"scale": {"samples": {"0x10": {"wait": 1}}}, "reduce": {"samples": {"0x10": {"wait": 2, "barrier": 3}}}}
    body = f"scale(); gpu.Module({str(cubin())!r}).unload(); reduce()"
    report = pping.run(body, kernels=samples, faults=["stall_count_is_capacity", "stall_indices_kept"])
    assert report["totals"]["stalls"] == {"wait": 3, "barrier": 3}


def test_an_overflow_that_comes_without_an_error_is_stated(pping):
    report = run(pping, "quiet_overflow")
    assert "the hardware buffer overflowed" in notes(report) and report["loss"]["is_lower_bound"]


def test_times_arrive_from_a_gpu_that_is_never_idle(pping):
    """100 records are a fiftieth of the largest buffer, and only full ones come back."""
    body = "for _ in range(100):\n    saxpy(); time.sleep(0.01)\ngpu.pause()"
    collector, engine = pping.collect(), pping.engine(body, faults=["never_idle"])
    engine.paused()
    wait_until(lambda: (pping.report()["totals"]["timed_launches"] or 0) >= 80)
    engine.finish()
    pping.complete(collector)
    assert_exact(pping.report(), {"saxpy": 100})


def test_a_librarys_kernel_counts_on_the_gpu_of_its_stream(pping):
    body = f"""
        image = open({str(cubin())!r}, "rb").read()
        library = gpu.made("cuLibraryLoadData", image, None, None, 0, None, None, 0)
        kernel = gpu.Function(gpu.made("cuLibraryGetKernel", library, b"reduce"))
        contexts = [gpu.context, gpu.made("cuCtxCreate_v2", 0, 1)]
        # Both streams get the same handle. Each is used with its own context, the other, and none.
        for device, times in [(1, 2), (0, 5)]:
            gpu.call("cuCtxSetCurrent", contexts[device])
            gpu.stream = gpu.made("cuStreamCreate", 0)
            for current in [*contexts, None]:
                gpu.call("cuCtxSetCurrent", current)
                kernel(times)
            gpu.call("cuStreamDestroy_v2", gpu.stream)
    """
    pping.run(body, "--mode", "sample", device_count=2)
    assert_exact(pping.report("--device", 0), {"reduce": 15}, ["sample"])
    assert_exact(pping.report("--device", 1), {"reduce": 6}, ["sample"])


RECAPTURE = """
with gpu.capture() as graph:
    saxpy(2)
executable = graph.instantiate()
executable(10)
def again():
    reduce()
gpu.call("cuStreamBeginRecaptureToGraph", gpu.stream, 0, graph.handle, None, None)
saxpy()
again()
{}
gpu.call("cuStreamEndCapture", gpu.stream, gpu.byref(graph.handle))
executable.update(graph)
executable(5)
saxpy()
"""


@pytest.mark.parametrize("mode", ["sample", "trace"])
def test_a_graph_that_is_captured_again_runs_nothing_then_and_has_new_kernels(pping, mode):
    report = pping.run(RECAPTURE.format(""), "--mode", mode, cupti_version=130301)
    assert_exact(report, {"saxpy": 26, "reduce": 5}, [mode])
    (site,) = kernels(report)["reduce"]["call_sites"]
    assert "again" in [frame["function"] for frame in site["frames"]] and not report["loss"]["is_lower_bound"]


def test_a_launch_that_runs_during_a_recapture_leaves_the_count_open(pping):
    elsewhere = "capturing, gpu.stream = gpu.stream, gpu.made('cuStreamCreate', 0); saxpy(); gpu.stream = capturing"
    report = pping.run(RECAPTURE.format(elsewhere), cupti_version=130301)
    assert_exact(report, {"saxpy": 27, "reduce": 5})
    assert "captured again" in notes(report) and report["loss"]["is_lower_bound"]
