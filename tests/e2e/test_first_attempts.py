"""What people try first, and the mistakes that they make: the report must not mislead them."""

import json

import pytest
from harness import notes
from recordings import recording
from test_import import document, launch

DECODE = "traces/vllm-moe-rtx3090-graphs.json.gz"
PREFILL = "traces/vllm-moe-b200-eager.json.gz"


def words(result):
    return " ".join(result.stdout.split())


@pytest.mark.parametrize(
    "files, runs",
    [
        pytest.param([(0, 50, 0), (1, 51, 0)], 1, id="two ranks"),
        pytest.param([(0, 50, 0), (1, 51, 5)], 1, id="two ranks whose clocks differ"),
        pytest.param([(0, 50, 0), (0, 50, 30)], 1, id="two stages of one process"),
        pytest.param([(0, 50, 0), (0, 51, 0)], 1, id="two replicas"),
        pytest.param([(0, 50, 0), (1, 51, 0), (0, 60, 30), (1, 61, 30)], 2, id="before and after"),
        pytest.param([(0, 50, 0), (0, 50, 3600), (0, 50, 7200)], 3, id="the same pid in new containers"),
    ],
)
def test_separate_runs_are_not_mixed_silently(pping, files, runs):
    (pping.folder / "traces").mkdir()
    for number, (rank, pid, second) in enumerate(files):
        events = launch(f"kernel{number}", second * 10**6 + 100, 1) + launch("last", second * 10**6 + 900, 2)
        events = [event | {"pid": pid} if event["pid"] else event for event in events]
        header = {"distributedInfo": {"rank": rank, "world_size": 2}, "baseTimeNanoseconds": 17 * 10**17}
        (pping.folder / f"traces/{number}.json").write_bytes(document(events, **header))
    report, warning = pping.report(capture="traces"), f"look like {runs} separate runs"
    assert (report["source"]["runs"], warning in notes(report)) == (runs, runs > 1)
    page = pping("report", "traces").stdout
    assert (warning in page.splitlines()[0], page.count("separate runs")) == (runs > 1, runs > 1)


@pytest.mark.parametrize("difference", ["host", "GPU", "no date"])
def test_replicas_and_files_without_a_date_are_one_run(pping, difference):
    (pping.folder / "traces").mkdir()
    for number in range(2):
        kernel, call = launch(f"kernel{number}", number * (10**10 if difference == "no date" else 10**6) + 100, 1)
        kernel["args"]["device"] = number if difference == "GPU" else 0
        header = {"host_name": f"host{number}" if difference == "host" else "host"}
        header |= {} if difference == "no date" else {"baseTimeNanoseconds": 17 * 10**17}
        (pping.folder / f"traces/{number}.json").write_bytes(document([kernel, call | {"pid": 50 + number}], **header))
    assert pping.report(capture="traces")["source"]["runs"] == 1


def test_real_traces_of_one_job_are_one_run_and_those_of_two_are_not(pping):
    ranks = [recording(f"traces/train-nccl-rank{rank}.json.gz") for rank in (0, 1)]
    for paths, runs in (ranks, 1), ([recording(DECODE), recording(PREFILL)], 2):
        assert json.loads(pping("report", "--json", *paths).stdout)["source"]["runs"] == runs


def test_columns_that_do_not_fit_are_named(pping):
    narrow, wide = (pping("report", recording(PREFILL), "--by", "operator", env={"COLUMNS": c}) for c in ("80", "400"))
    assert '"achieved"' in words(narrow).split("Hidden columns:")[1]
    assert "achieved" in wide.stdout and "Hidden columns" not in wide.stdout


@pytest.mark.parametrize(
    "flags, cause", [(["--tokens", "4"], "have no token counts"), (["--phase", "mixed"], "phases are: decode, other")]
)
def test_an_empty_selection_says_why_it_is_empty(pping, flags, cause):
    assert cause in words(pping("report", recording(DECODE), *flags))


def test_a_name_from_the_step_budget_selects_its_kernel(pping):
    (decode,) = pping.report("--phase", "decode", capture=recording(DECODE))["steps"]["phases"]
    name = decode["budget"][0]["name"]
    (kernel,) = pping.report("--kernel", name, capture=recording(DECODE))["kernels"]
    assert name == f"{kernel['label']} #1"


def test_the_mean_step_is_that_of_the_steps_that_ended(pping):
    body = """
    import os
    from marks import step
    for _ in range(5):
        with step(decode=1):
            saxpy()
    with step(decode=1):
        saxpy()
        time.sleep(1)
        os._exit(0)
    """
    (decode,) = pping.run(body)["steps"]["phases"]
    assert (decode["count"], decode["unfinished"]) == (6, 1)
    assert "(mean of 5 steps)" in words(pping("report", "capture", "--steps"))
