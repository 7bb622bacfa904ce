"""The self-test's questions about what real CUPTI probably does. A stand-in fault must give each its other answer.

The answers without a fault are in the whole run of test_selftest.py.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT
from selftests import archive_of, selftest

CUPTI_13_3 = 130301
CAP_SYS_ADMIN = 21


def ask(pping, question, *flags, outcome="answered", **profile):
    finding = selftest(pping, question, *flags, **profile)[1][question]
    assert finding["outcome"] == outcome, finding["answer"]
    return finding["facts"]


def each(facts, key):
    return {name: case[key] for name, case in facts.items() if key in case}


@pytest.mark.deadline
def test_a_tight_loop_of_drains_meets_the_race_and_the_run_goes_on(pping):
    faults = ["decoder_race", "violations_crash"]
    verdict, findings = selftest(pping, "decoder_race,sampling_after_kill", faults=faults)
    assert each(findings["decoder_race"]["facts"], "crashes") == {"default_sleep": True, "short_sleep": True}
    assert "11.1" in findings["decoder_race"]["answer"] and not verdict["failed_checks"]
    assert findings["sampling_after_kill"]["outcome"] == "answered"


@pytest.mark.deadline
def test_the_librarys_own_drains_survive_the_race(pping):
    facts = ask(pping, "drains", outcome="ok", faults=["decoder_race", "violations_crash", "drain_blocks_launches"])
    assert facts["drains"] >= 1 and facts["drain_ns"] >= 10e6


@pytest.mark.parametrize(
    ("fault", "check"), [("permanent_overflow", "drains"), ("whole_graphs_ignored", "whole_graphs")]
)
def test_a_safeguard_that_does_not_hold_fails_its_check(pping, fault, check):
    assert selftest(pping, check, status=1, faults=[fault])[0]["failed_checks"] == [check]


@pytest.mark.deadline
def test_the_decoders_passes_are_seen(pping):
    facts = ask(pping, "rare_drains", faults=["decoder_race"])
    assert facts["shows_passes"] and facts["keeps_samples"]
    assert facts["pass_interval_ns"] > 50e6, "the decoder sleeps for 100 ms"


def test_samples_lost_in_a_long_pause_are_noticed(pping):
    # Before the pause there is one drain to start with, one for each of three passes, and one to end them.
    facts = ask(pping, "rare_drains", faults=[{"call": "cuptiPCSamplingGetData", "code": 8, "nth": 6}])
    assert facts["keeps_samples"] is False


def test_a_drain_that_holds_up_launches_is_measured(pping):
    facts = ask(pping, "drain_blocks_launches", faults=["drain_blocks_launches=40"])
    assert facts["blocks"] and facts["drain_ns"] >= 40e6 and facts["longest_launch_ns"] >= 20e6


def test_a_slow_drain_alone_holds_up_nothing(pping):
    facts = ask(pping, "drain_blocks_launches", faults=[{"call": "cuptiPCSamplingGetData", "block_ms": 5}])
    assert facts["drain_ns"] >= 5e6 and not facts["blocks"]


@pytest.mark.parametrize(
    ("fault", "refusal", "fatal", "tracing_survives"),
    [
        ("late_refusal", "late", True, False),
        ("no_permission", "early", False, True),
        ("silent_sampling", "silent", False, True),
    ],
)
def test_each_form_of_refusal_is_told_apart(pping, fault, refusal, fatal, tracing_survives):
    facts = ask(pping, "late_refusal", faults=[fault])
    assert facts == {"refusal": refusal, "fatal": fatal, "tracing_survives": tracing_survives}


def test_only_the_unprivileged_children_lose_their_capabilities(pping):
    effective = int(re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
    runs = selftest(pping, "late_refusal,coexistence")[0]["runs"]
    assert runs["refusal-unprivileged"]["observed"]["privileged"] is False
    if effective >> CAP_SYS_ADMIN & 1 and os.geteuid() == 0:
        assert runs["sampling-alone"]["observed"]["privileged"]


@pytest.mark.parametrize(
    ("fault", "outcome"), [("no_permission", "ok"), ("late_refusal", "ok"), ("fatal_error=100", "failed")]
)
def test_without_privileges_mode_auto_must_keep_its_times(pping, fault, outcome):
    finding = selftest(pping, "unprivileged", status=int(outcome == "failed"), faults=[fault])[1]["unprivileged"]
    assert finding["outcome"] == outcome, finding["answer"]
    assert outcome == "failed" or (not finding["facts"]["sampled"] and "CAP_SYS_ADMIN" in finding["answer"])


def test_a_second_sampling_process_stays_silent_and_still_traces(pping):
    facts = ask(pping, "two_samplers", faults=["sampler_busy"])
    assert facts.items() >= {"second": "silent", "second_traces": True, "first_goes_on": True}.items()


def test_a_forced_flush_ends_the_callbacks_only_while_sampling(pping):
    facts = ask(pping, "forced_flush", faults=["flush_ends_callbacks"])
    assert each(facts, "ends_callbacks") == {"while_sampling": True, "after_disable": False}
    assert each(facts, "records_after") == {"while_sampling": 0, "after_disable": 100}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        # The first four loads have no unload before them.
        ({"call": "cuModuleLoadDataEx", "block_ms": 600_000, "nth": 5}, {"survived": False}),
        ({"call": "cuModuleLoadDataEx", "block_ms": 50, "nth": 5, "onward": True}, {"holds_the_thread": True}),
        ("disable_deadlocks", {"survived": True, "disable_needs_context": True}),
    ],
    ids=["hang", "wait", "context"],
)
def test_a_restart_of_the_sampler_inside_a_load_is_noticed(pping, fault, expected):
    limit = "30s" if expected.get("survived", True) else "4s"
    facts = ask(pping, "reload_under_load", "--time-limit", limit, faults=[fault, "violations_crash"])
    assert facts.items() >= expected.items()


@pytest.mark.parametrize(("fault", "permanent"), [("permanent_overflow=2", True), ("passing_overflow=2", False)])
def test_an_overflow_is_permanent_or_not(pping, fault, permanent):
    assert ask(pping, "overflow", faults=[fault]) == {"permanent": permanent, "restart_works": True}


@pytest.mark.parametrize(
    ("profile", "kernels_alone", "with_copies"),
    [
        ({}, True, False),
        ({"faults": ["graph_leak=25000000"]}, True, True),
        ({"cupti_version": CUPTI_13_3}, False, False),
    ],
    ids=["avoided by tracing copies", "not avoided", "fixed"],
)
def test_the_small_pool_brings_the_graph_leak_forward(pping, profile, kernels_alone, with_copies):
    facts = ask(pping, "graph_leak", **profile)
    assert each(facts, "leaks") == {"kernels_alone": kernels_alone, "with_copies": with_copies, "whole_graphs": False}
    # On the stand-in the pool is 8 buffers of 1,000 records, and 20 of a replay's 22 nodes are kernels.
    due = 8000 * 20 / 22 if kernels_alone else 20_000
    assert facts["kernels_alone"]["timed_nodes"] == pytest.approx(due, abs=200)


def test_the_cost_of_each_node_is_measured_and_whole_graphs_are_one_way(pping):
    facts = ask(pping, "graph_cost", faults=["graph_node_cost_ns=20000"])
    works = each(facts, "works")
    assert [name for name in works if not works[name]] == ["back", "back_afresh"]
    assert facts["back"]["has_node_records"] is False
    assert facts["resumed"]["same_node_ids"] and facts["whole_after_nodes"]["keeps_replays_in_flight"]
    costly = {name for name, launch_ns in each(facts, "launch_ns").items() if launch_ns >= 2000 * 20_000}
    assert costly == {"nodes", "resumed"}
    # 2,000 kernels of 1.5 µs, a memset and a copy.
    assert facts["untraced"]["gpu_ns"] == pytest.approx(3_002_000, rel=0.01)


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ("nodes_come_back", {}),
        ("whole_graphs_ignored", {"whole_from_start": False, "whole_after_nodes": False}),
        # The first three calls enable kernels, copies and memsets.
        (
            {"call": "cuptiActivityEnable", "code": 14, "nth": 4, "onward": True},
            {"whole_from_start": None, "whole_after_nodes": False, "back": None, "back_afresh": None, "resumed": False},
        ),
    ],
    ids=["both ways", "ignored", "refused"],
)
def test_each_change_of_graph_tracing_is_judged(pping, fault, failing):
    works = each(ask(pping, "graph_cost", faults=[fault]), "works")
    assert {name: works[name] for name in works if not works[name]} == failing


def test_nodes_without_times_do_not_count_as_working(pping):
    assert ask(pping, "graph_cost", faults=["zero_times=1000"])["nodes"]["works"] is False


def test_hardware_events_time_nodes_on_blackwell(pping):
    facts = ask(pping, "hardware_trace", device={"compute_capability": [10, 0]}, faults=["graph_node_cost_ns=20000"])
    assert facts["works"] and facts["works_with_sampler"] and facts["launch_ns"] < 2000 * 20_000


def test_a_dependent_kernels_duration_includes_its_wait(pping):
    facts = ask(pping, "dependent_launch", faults=["dependent_overlap"])
    for way in ("direct", "graph"):
        assert facts[way].items() >= {"overlaps": True, "overlaps_traced": True, "duration_includes_wait": True}.items()
        # The second kernel works for 200 µs, and the first for 400 µs.
        assert facts[way]["duration_ratio"] == pytest.approx(2, abs=0.01)


def test_pm_sampling_may_be_refused_beside_pc_sampling(pping):
    facts = ask(pping, "pm_sampling", faults=["pc_sampling_excludes_pm"], cupti_version=CUPTI_13_3)
    assert each(facts, "both_work") == {"same_process": False, "earlier_process": True, "later_process": True}
    assert facts["same_process"]["pc_samples"] > 0 and facts["same_process"]["pm_samples"] is None


def test_two_subscribers_trace_from_cupti_13_3(pping, tmp_path):
    facts = ask(pping, "subscribers", cupti_version=CUPTI_13_3)
    assert facts == {"both_trace": True, "first_goes_on": True, "sampling_works": True}
    assert not any(b"stand-in violation" in text for text in archive_of(tmp_path).values())


def test_an_old_driver_refuses_the_second_subscriber(pping):
    assert ask(pping, "subscribers", cupti_version=CUPTI_13_3, faults=["one_subscriber"]) == {"both_trace": False}


def test_what_cannot_be_told_is_no_answer(pping):
    needs_samples = "rare_drains,drain_blocks_launches,two_samplers,decoder_race,overflow"
    needs_records = "graph_cost,graph_leak,dependent_launch,subscribers"
    faults = ["silent_sampling", "silent_tracing", {"call": "cuptiPmSamplingEnable", "code": 35}]
    only = f"{needs_samples},{needs_records},pm_sampling"
    findings = selftest(pping, only, cupti_version=CUPTI_13_3, faults=faults)[1]
    assert {name: finding["outcome"] for name, finding in findings.items()} == dict.fromkeys(
        only.split(","), "inconclusive"
    )


def test_after_a_late_refusal_questions_about_samples_name_the_permission(pping):
    only = "rare_drains,drain_blocks_launches,forced_flush,decoder_race,reload_under_load,overflow,totals"
    for finding in selftest(pping, only, faults=["late_refusal"])[1].values():
        assert finding["outcome"] == "inconclusive" and "CAP_SYS_ADMIN" in finding["answer"], finding


def test_what_an_older_release_or_gpu_lacks_is_skipped(pping):
    only = "pm_sampling,subscribers,hardware_trace,dependent_launch,cupti_log"
    findings = selftest(pping, only, cupti_version=22, device={"compute_capability": [8, 0]})[1]
    assert findings.pop("cupti_log")["facts"] == {"works": False, "lines": 0}
    assert [finding["outcome"] for finding in findings.values()] == ["skipped"] * 4


def test_cuptis_errors_are_in_the_archive(pping, tmp_path):
    faults = [{"call": "cuptiPCSamplingEnable", "code": 26}]
    selftest(pping, "coexistence", faults=faults)
    assert re.match(rb"CUPTI log: E .*CUPTI Error 26", archive_of(tmp_path)["logs/sampling-alone.log"])


def test_nvidias_own_library_takes_our_configuration_of_its_log(tmp_path):
    library = ROOT / ".tools/cupti/13.0.85/nvidia/cu13/lib/libcupti.so.13"
    if not library.exists() and not os.environ.get("PPING_REQUIRE_TOOLS"):
        pytest.skip("`make test` installs the CUPTI wheels")
    text = (ROOT / "src/checks/src/lab/nvlog.config").read_text()
    (tmp_path / "config").write_text(text.replace("LEVELS", "100eE"))
    # This call fails with a driver too, since there is no such kind.
    program = f"import ctypes; ctypes.CDLL({str(library)!r}).cuptiActivityEnable(9999)"
    env = {"NVLOG_CONFIG_FILE": str(tmp_path / "config")}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, timeout=60)
    assert re.match(r"CUPTI log: E [\d:]+ CUPTI Error \d+", done.stderr)
