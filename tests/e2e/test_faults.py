"""Quirks and faults of CUPTI that have no file of their own. In each the engine ends as it would have, and the report
says what happened. The harness fails any run in which the stand-in saw a misuse."""

import subprocess
import sys

import pytest
from faulty import LAUNCHES, run, run_beside
from harness import assert_exact, cubin, notes


@pytest.mark.parametrize(
    "fault",
    [
        "backlog=1",
        "cumulative_totals",
        "function_name_fresh",
        "function_name_null",
        "hash_callback_ignored",
        "unknown_kinds=3",
        "correlation_wrap=40",
        "lazy_loading",
        "runtime_callbacks",
        "inject_twice",
        "inject_concurrently",
        {"call": "cuptiSubscribe_v2", "missing": True},
        {"call": "cuptiGetGraphNodeId", "missing": True},
        {"call": "cuptiRegisterComputeCrcCallback", "code": 27},
    ],
    ids=str,
)
def test_quirks_that_cost_nothing(pping, fault):
    report = run(pping, fault)
    assert_exact(report, LAUNCHES)
    assert report["kernels"][0]["lines"] and report["loss"]["unmatched_kernels"] == 0


@pytest.mark.parametrize("mode", ["auto", "both"])
def test_sampling_is_kept_where_the_two_exclude_each_other(pping, mode):
    report = run(pping, "sampling_excludes_tracing", flags=["--mode", mode])
    assert_exact(report, LAUNCHES, ["sample"])
    assert "--mode trace" in notes(report)


def test_a_silent_sampler_is_reported(pping):
    assert "gave no samples" in notes(run(pping, "tracing_silences_sampling"))


def test_a_silent_tracer_is_reported_and_shares_come_from_samples(pping):
    report = run(pping, "sampling_silences_tracing")
    assert "150 of 150 launches have no GPU time" in notes(report)
    saxpy = report["kernels"][0]
    assert (saxpy["launches"], saxpy["time_ns"], saxpy["share"]) == (100, None, pytest.approx(5000 / 5500))


@pytest.mark.parametrize(
    ("fault", "env", "cause"),
    [
        ("subscriber_taken", {}, "Nsight Systems"),
        ("inject_twice", {"PPING_CUPTI": "/no/libcupti.so.13"}, "/no/libcupti.so.13"),
        ("inject_twice", {"PPING_CUPTI": "libc.so.6"}, "lacks cuptiGetVersion"),
    ],
    ids=str,
)
def test_without_cupti_the_program_runs_untouched_and_one_line_says_why(pping, fault, env, cause):
    report, (line,) = run_beside(pping, env=env, faults=[fault])
    assert cause in line and cause in notes(report)
    assert (report["kernels"], report["source"]["modes"]) == ([], [])


def test_a_backlog_that_never_ends_does_not_hold_the_program(pping):
    assert_exact(run(pping, "endless_backlog"), LAUNCHES)


@pytest.mark.parametrize("totals", [[], ["cumulative_totals"]])
def test_dropped_samples_are_counted_however_cupti_totals_them(pping, totals):
    # Each drain that has samples drops some, and only a single launch cannot be split between two.
    body = "for _ in range(3):\n    saxpy(); time.sleep(1.5)"
    report = pping.run(body, faults=["dropped_samples=7", "non_user_samples=2", *totals])
    assert (report["totals"]["samples"], report["loss"]["samples"], report["totals"]["driver_samples"]) == (150, 21, 6)


def test_dropped_records_are_counted_and_launches_stay_exact(pping):
    report = run(pping, "dropped_records=10")
    assert (report["totals"]["launches"], report["loss"]["records"]) == (150, 15)
    assert sum(row["timed_launches"] for row in report["kernels"]) == 135


def test_graphs_that_were_never_announced_are_still_traced(pping):
    body = "graph = gpu.Graph(); graph.add_kernel(saxpy); graph.instantiate()(20)"
    report = pping.run(body, faults=["graph_callbacks_withheld"])
    assert_exact(report, {"saxpy": 20})
    (site,) = report["kernels"][0]["call_sites"]
    assert (site["via_graph"], site["frames"], site["replayed_from"][0]["launches"]) == (True, [], 20)


@pytest.mark.parametrize(
    ("fault", "said"),
    [("fatal_error=60", "fatal error"), ("driver_gone_at_exit", "returned 3"), ("incomplete_record", "could not read")],
)
def test_cupti_that_breaks_down_is_reported(pping, fault, said):
    report = run(pping, fault)
    assert said in notes(report) and report["loss"]["is_lower_bound"]


def test_cupti_that_hangs_does_not_hold_the_exit_for_good(pping):
    report = run(pping, {"call": "cuptiPCSamplingGetData", "block_ms": 600_000})
    assert report["kernels"][0]["time_ns"]["total"] == 100 * 12_000 and report["loss"]["is_lower_bound"]


def test_a_process_without_a_context_is_silent_and_starts_no_thread(pping):
    script = "import ctypes, glob; ctypes.CDLL('libcuda.so.1').cuInit(0)\n"
    script += "print([open(name).read() for name in glob.glob('/proc/self/task/*/comm')])"
    engine = pping.engine([sys.executable, "-c", script])
    assert engine.finish() == "" and "pping" not in engine.stdout


def test_a_threads_first_launch_does_not_wait_for_the_loader(pping):
    """A library's constructor holds the loader's lock, and here it waits for a new thread that launches."""
    (pping.folder / "constructor.c").write_text("""
        #include <pthread.h>
        #include <stdlib.h>
        int cuCtxSetCurrent(void *), cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void *, void *);
        static void *handle(const char *name) { return (void *)strtoul(getenv(name), 0, 10); }
        static void *launch(void *unused) {
            cuCtxSetCurrent(handle("CONTEXT"));
            cuLaunchKernel(handle("FUNCTION"), 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
            return unused;
        }
        __attribute__((constructor)) static void start(void) {
            pthread_t thread;
            pthread_create(&thread, 0, launch, 0);
            pthread_join(thread, 0);
        }
    """)
    link = [f"-L{pping.injection()['LD_LIBRARY_PATH']}", "-lcuda", "-Wl,-z,now"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", "constructor.c", "-o", "libstart.so", *link], cwd=pping.folder, check=True
    )
    body = """
        os.environ.update(CONTEXT=str(gpu.context.value), FUNCTION=str(saxpy.handle.value))
        gpu.ctypes.CDLL("./libstart.so")
    """
    assert_exact(pping.run(body), {"saxpy": 1})


def test_our_descriptors_never_take_the_place_of_closed_standard_streams(pping):
    body = "saxpy(3)\nsys.exit(any(os.path.exists(f'/proc/self/fd/{number}') for number in range(3)))"
    assert_exact(pping.run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *pping.script(body)]), {"saxpy": 3})


def test_the_last_samples_are_drained_though_another_thread_keeps_loading_code(pping):
    (pping.folder / "loader.c").write_text("""
        #include <unistd.h>
        int cuCtxSetCurrent(void *), cuModuleLoadData(void **, void *);
        void *keep_loading(void **arguments) {
            void *context = arguments[0], *image = arguments[1], *module;
            for (cuCtxSetCurrent(context);; usleep(50000)) cuModuleLoadData(&module, image);
        }
    """)
    link = [f"-L{pping.injection()['LD_LIBRARY_PATH']}", "-lcuda"]
    subprocess.run(["cc", "-shared", "-fPIC", "loader.c", "-o", "libloader.so", *link], cwd=pping.folder, check=True)
    body = f"""
        libc, image = gpu.ctypes.CDLL(None), open({str(cubin())!r}, "rb").read()
        arguments = (gpu.c_void_p * 2)(gpu.context, gpu.ctypes.cast(image, gpu.c_void_p))
        libc.pthread_create(gpu.byref(gpu.c_void_p()), None, gpu.ctypes.CDLL("./libloader.so").keep_loading, arguments)
        time.sleep(0.2)
        saxpy(100)
        libc.exit(0)
    """
    assert_exact(pping.run(body, faults=["module_race=100"]), {"saxpy": 100})


def test_unloading_many_idle_modules_does_not_drain_for_each(pping):
    body = f"""
        modules = [gpu.Module({str(cubin())!r}) for _ in range(200)]
        saxpy()
        time.sleep(1.6)
        for module in modules:
            module.unload()
    """
    # The 50th drain would fail, and say so.
    report = pping.run(body, faults=[{"call": "cuptiPCSamplingGetData", "code": 999, "nth": 50}])
    assert_exact(report, {"saxpy": 1})
    assert "999" not in notes(report)


def test_replays_of_an_unknown_graph_are_marked_as_uncounted_without_tracing(pping):
    body = "graph = gpu.Graph(); graph.add_kernel(saxpy); graph.instantiate()(20)"
    report = pping.run(body, "--mode", "sample", faults=["graph_callbacks_withheld"])
    assert "20 graph replays are not counted" in notes(report) and report["loss"]["is_lower_bound"]


def test_shares_fall_back_on_samples_when_most_launches_have_no_time(pping):
    report = pping.run("reduce(30); time.sleep(0.3); saxpy(200)", faults=["foreign_tracer=31"])
    assert report["totals"]["shares_are_of_samples"] and report["loss"]["is_lower_bound"]
    assert [(row["name"], row["share"]) for row in report["kernels"]] == [
        ("saxpy", 10_000 / 10_300),
        ("reduce", 300 / 10_300),
    ]
