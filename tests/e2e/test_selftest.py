"""The self-test's logic on the stand-in: each fault must change the matching answer, or fail the matching check."""

import ctypes.util
import json
import signal
import sys
from pathlib import Path

import pytest
from harness import ROOT, nvidia_tool, wait_until
from selftests import NO_SASS, archive_of, findings_of, selftest


def with_sass():
    return {"PPING_NVDISASM": str(nvidia_tool("nvdisasm"))}


def test_a_whole_run_answers_everything_and_leaves_one_archive(pping, tmp_path):
    (tmp_path / "empty.json").write_text("{}")
    env = NO_SASS | {"PPING_SIMULATE": "empty.json", "VIRTUAL_ENV": sys.prefix, "PPING_PERIOD": "9"}
    result = pping("selftest", "-o", "out", env=env, timeout=300)
    assert "Verdict: simulated" in result.stdout and "passed" not in result.stdout
    assert len(list((tmp_path / "out").iterdir())) == 1
    files = archive_of(tmp_path / "out")
    assert files["verdict.txt"].decode() == result.stdout
    verdict = json.loads(files["verdict.json"])
    assert verdict["environment"]["cupti"]["version"] == 130001
    assert verdict["environment"]["gpu"]["name"].endswith("(simulated)")

    findings = findings_of(verdict)
    for finding in map(findings.pop, ["pytorch", "model", "model_times", "model_overhead", "model_ncu", "subscribers"]):
        assert finding["outcome"] == "skipped" and finding["id"] in result.stdout.splitlines()[-1]
    for finding in map(findings.pop, ["roofline", "blame"]):
        assert finding["outcome"] == "skipped" and "needs nvdisasm" in finding["answer"]
        assert "PPING_NVDISASM" in finding["answer"]
    # The stand-in's buffer overflows only under a fault.
    assert findings.pop("overflow")["outcome"] == "inconclusive"
    for finding in findings.values():
        assert finding["outcome"] == ("ok" if finding["kind"] == "check" else "answered"), finding
        assert finding["runs"] and all(name in verdict["runs"] for name in finding["runs"])
    facts = {name: finding["facts"] for name, finding in findings.items()}
    assert facts["graph_call_sites"]["sample"] == {"captured_once": 1000, "captured_twice": 2000}
    assert facts["sample_rate"]["auto"]["chase_pointers"]["ratio"] == pytest.approx(1, abs=0.1)
    assert facts["overhead"]["auto"]["ran"] == ["sample", "trace"]
    assert facts["injection"]["calls"] == 1 and facts["injection"]["fork_after_init"]["init_code"] == 3
    assert facts["exit"] == {"exit": {"driver_code": 0, "context_active": True}, "_exit": None, "SIGTERM": None}
    assert facts["coexistence"]["tracing_first"]["both_work"]
    assert facts["record_ids"]["nodes_lead_to_capture"] and facts["record_ids"]["replay_correlates"]
    assert facts["totals"] == {"totals": "per call", "records_add_up": True, "many_drains_over_one": 1}
    assert facts["draining"] == {"withholds": False, "needs_context": False, "safe_beside_flush": True}
    written_at = facts["configuration_buffer"]["continuous"]["written_at"]
    assert written_at == ["load after unload", "GetData after load", "Disable"]
    assert facts["cubin_hash"] == {"reaches_records": True, "tells_twins_apart": True, "on_loading_thread": True}
    nvml = facts["nvml"]
    assert nvml["at_rest"]["sm_active"] == 0 < nvml["under_load"]["sm_active"]["max"]
    assert nvml["lacks"] == ["nvlink_received_bytes_per_second", "nvlink_sent_bytes_per_second"]
    assert facts["gpm"].items() >= {"works": True, "disturbs_sampling": False, "sample_ratio": 1}.items()
    assert facts["energy"]["power_watts"] == 350 and facts["energy"]["watts"] > 0
    assert facts["function_names"] == {"ownership": "shared"}
    assert all(case["safe"] is not False for case in facts["capture_safety"].values())
    # The other answers to these are in test_selftest_hazards.py.
    assert facts["whole_graphs"]["midway"]["estimated_share"] == pytest.approx(0.5, abs=0.03)
    assert facts["unprivileged"]["sampled"] and facts["late_refusal"]["refusal"] == "none"
    assert [case["crashes"] for case in facts["decoder_race"].values()] == [False, False]
    assert facts["rare_drains"].items() >= {"shows_passes": False, "keeps_samples": True, "kept_share": 1}.items()
    assert facts["drain_blocks_launches"]["blocks"] is False
    assert facts["two_samplers"].items() >= {"second": "samples", "second_traces": True, "first_goes_on": True}.items()
    assert [case["ends_callbacks"] for case in facts["forced_flush"].values()] == [False, False]
    assert [case["overlaps"] for case in facts["dependent_launch"].values()] == [False, False]
    assert [case["both_work"] for case in facts["pm_sampling"].values()] == [True] * 3
    assert facts["hardware_trace"] == {"works": False, "refusal": 27}
    reload = {"survived": True, "holds_the_thread": False, "samples_afterwards": True, "disable_needs_context": False}
    assert facts["reload_under_load"].items() >= reload.items()
    assert facts["cupti_log"]["works"] and b"CUPTI log: I " in files["logs/cupti-log.log"]

    # Only the experiment that misuses CUPTI on purpose may be told off.
    told_off = {name for name, text in files.items() if b"stand-in violation" in text}
    assert told_off and all(name.startswith("logs/race-") for name in told_off)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert pping.report(capture="captures/known-auto")["totals"]["launches"] == 3901


@pytest.mark.parametrize(
    ("profile", "failing", "sound"),
    [
        ({"faults": ["zero_times=10"]}, "durations", "launch_counts"),
        ({"faults": ["dropped_records=100"]}, "nothing_lost", "sample_rate"),
        ({"faults": ["graph_callbacks_withheld"]}, "graph_call_sites", "memory_stall"),
        (
            {"kernels": {"chase_pointers": {"samples": {"0x0": {"long_scoreboard": 99}}}}},
            "memory_stall,sample_rate",
            "",
        ),
    ],
)
def test_a_fault_fails_the_matching_checks(pping, profile, failing, sound):
    verdict, _ = selftest(pping, f"{failing},{sound or 'barrier_stall'}", status=1, **profile)
    assert verdict["failed_checks"] == failing.split(",")


@pytest.mark.parametrize(
    ("fault", "experiment", "path", "value"),
    [
        ("inject_twice", "injection", "calls", 2),
        ("driver_gone_at_exit", "exit", "exit.driver_code", 4),
        ("sampling_excludes_tracing", "coexistence", "tracing_first.both_work", False),
        ("tracing_silences_sampling", "coexistence", "sampling_first.both_work", False),
        ("graph_callbacks_withheld", "record_ids", "nodes_lead_to_capture", False),
        ("cumulative_totals", "totals", "totals", "cumulative"),
        ("dropped_samples=5000", "totals", "totals", "per call"),
        ("full_fetches_only", "draining", "withholds", True),
        ("drain_needs_context", "draining", "needs_context", True),
        ("hash_callback_ignored", "cubin_hash", "reaches_records", False),
        ("function_name_fresh", "function_names", "ownership", "copy_per_record"),
        ("function_name_null", "function_names", "ownership", "null"),
        ("hardware_buffer_breaks_get_data", "period_cost", "16-with-64M-buffer.failed_drains", True),
        ({"call": "nvmlGpmSampleGet", "code": 4}, "gpm", "works", False),
        ({"call": "cuptiPCSamplingEnable", "code": 26, "nth": 3}, "disable_under_load", "survived", False),
    ],
)
def test_a_fault_changes_the_matching_answer(pping, fault, experiment, path, value):
    fact = selftest(pping, experiment, faults=[fault])[1][experiment]["facts"]
    for key in path.split("."):
        fact = fact[key]
    assert type(value)(fact) == value and fact is not None


def test_without_permission_each_check_that_samples_gives_the_cure(pping):
    refused = [
        "memory_stall",
        "barrier_stall",
        "sample_rate",
        "results_unchanged",
        "nothing_lost",
        "roofline",
        "triton",
    ]
    only, env = ",".join([*refused, "durations", "overhead"]), with_sass() | {"VIRTUAL_ENV": sys.prefix}
    verdict, findings = selftest(pping, only, status=1, env=env, faults=["no_permission"])
    assert verdict["failed_checks"] == refused
    for name in [*refused, "overhead"]:
        assert "mode sample could not run" in findings[name]["answer"] and "CAP_SYS_ADMIN" in findings[name]["answer"]
    assert set(findings["overhead"]["facts"]) == {"trace", "auto"}
    assert set(findings["nothing_lost"]["facts"]) == {"trace", "auto"}, "one mode's failure hid the others"


def test_it_stops_at_once_where_cupti_is_taken(pping, tmp_path):
    result = pping("selftest", "-o", "out", "--simulate", pping.profile(faults=["subscriber_taken"]), status=1)
    assert "CUPTI cannot be used" in result.stderr and not result.stdout and not (tmp_path / "out").exists()


def test_failed_drains_say_nothing_about_capture_safety(pping):
    faults = [{"call": "cuptiPCSamplingGetData", "code": 999}]
    facts = selftest(pping, "capture_safety", faults=faults)[1]["capture_safety"]["facts"]
    for name in ("drain_from_thread", "drain_from_load_callback"):
        assert facts[name]["safe"] is None and facts[name]["failed_calls"] > 0
    assert facts["flush_from_thread"]["failed_calls"] == 0


def test_the_roofline_and_the_blame_agree_with_what_is_known(pping):
    _, findings = selftest(pping, "roofline,blame", env=with_sass())
    assert [finding["outcome"] for finding in findings.values()] == ["ok", "ok"]
    assert findings["blame"]["facts"]["sample"] > 0.9
    threads = 8192 * 256
    for name, truth, bound in [
        ("stream_copy", threads * 16 * 32, "memory"),
        ("multiply_add", threads * (128 * 64 * 2 + 7), "compute"),
    ]:
        facts = findings["roofline"]["facts"][name]
        low, high = facts["range"]
        assert (facts["truth"], facts["bound"], facts["outside_by"]) == (truth, bound, 0) and high < 1.5 * low
        assert facts["estimate"] == pytest.approx(truth, rel=0.03) and facts["selected_samples"] >= 2000
        assert facts["error"] == pytest.approx(facts["estimate"] / truth - 1)


def test_a_wrong_profile_fails_the_roofline_and_the_blame(pping):
    kernels = json.loads((ROOT / "src/workloads/kernels/compiled/profile.json").read_text())
    # The copy seems to issue twice its instructions, and the multiply-adds about half of theirs.
    copy, arithmetic = (kernels[name]["samples"].values() for name in ("stream_copy", "multiply_add"))
    busy = sum(-count if "_not_issued" in reason else count for at in copy for reason, count in at.items())
    max(copy, key=lambda at: at.get("long_scoreboard", 0))["long_scoreboard_not_issued"] -= busy
    for at in copy:
        at["selected"] = 2 * at.get("selected", 0)
    for at in arithmetic:
        at["no_instructions"] = at["no_instructions_not_issued"] = at.pop("not_selected", 0)
    # The chase waits where no load has run yet.
    chase = kernels["chase_pointers"]["samples"]
    waiting = max(chase.values(), key=lambda at: at.get("long_scoreboard", 0))
    chase["0x0"] = {reason: waiting.pop(reason) for reason in ("long_scoreboard", "long_scoreboard_not_issued")}

    verdict, findings = selftest(pping, "roofline,blame", env=with_sass(), status=1, kernels=kernels)
    assert verdict["failed_checks"] == ["blame", "roofline"]
    assert "only 0% of chase_pointers's samples are attributed" in findings["blame"]["answer"]
    copy, arithmetic = (findings["roofline"]["facts"][name] for name in ("stream_copy", "multiply_add"))
    assert (copy["holds"], arithmetic["holds"]) == (False, False)
    assert copy["error"] == pytest.approx(1, abs=0.1) and arithmetic["error"] < -0.3


@pytest.mark.parametrize(
    ("profile", "outcome", "words"),
    [
        ({"faults": [{"call": "nvmlInit_v2", "code": 9}]}, "skipped", ["`utility` driver capability"]),
        ({"faults": [{"call": "nvmlDeviceGetHandleByUUID", "code": 6}]}, "failed", ["does not list GPU-"]),
        (
            {"nvml": {"sm_clock_hz": 1e7, "power_watts": 4000, "memory_used_bytes": 5, "gpm": {"2": 80}}},
            "failed",
            ["sm_clock_hz is", "power_watts is", "memory_used_bytes is", "80% at rest"],
        ),
        ({"nvml": {"gpm": {}}}, "ok", ["sm_active", "dram_bandwidth"]),
        ({"device": {"compute_capability": [8, 0]}, "nvml": {"power_watts": None}}, "ok", ["power_watts", "sm_active"]),
    ],
)
def test_nvml_is_judged(pping, profile, outcome, words):
    finding = selftest(pping, "nvml", status=int(outcome == "failed"), **profile)[1]["nvml"]
    assert finding["outcome"] == outcome and all(word in finding["answer"] for word in words), finding["answer"]


def test_a_hang_is_recorded_and_the_rest_goes_on(pping):
    faults = [{"call": "cuptiPCSamplingGetData", "block_ms": 600_000}]
    verdict, findings = selftest(pping, "totals,sampling_after_kill", "--time-limit", "2s", faults=faults)
    assert findings["totals"]["outcome"] == "inconclusive" and "hung" in findings["totals"]["answer"]
    assert verdict["runs"]["totals-in-1"]["ending"] == "timed_out"
    assert verdict["runs"]["totals-in-1"]["observed"]["reasons"]
    assert verdict["runs"]["killed-while-sampling"]["ending"] == {"signal": 9}


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def test_nohup_protects_it_and_its_children_see_one_gpu_and_die_with_it(pping, tmp_path):
    profile = pping.profile(faults=[{"call": "cuptiPCSamplingGetData", "block_ms": 600_000}])
    command = ["nohup", pping.binary, "selftest", "--simulate", profile, "--only", "totals"]
    process = pping.start(command, {"CUDA_VISIBLE_DEVICES": "0,1", "TMPDIR": str(tmp_path)})

    def hung():
        pids = (path.name for path in Path("/proc").glob("[0-9]*"))
        ours = (pid for pid in pids if f"PPid:\t{process.pid}\n" in proc(pid, "status"))
        return [pid for pid in ours if "AddUpTotals" in proc(pid, "cmdline")]

    wait_until(hung)
    (child,) = hung()
    assert "CUDA_VISIBLE_DEVICES=0" in proc(child, "environ").split("\0")
    ignored = int(proc(process.pid, "status").split("SigIgn:")[1].split()[0], 16)
    assert ignored >> (signal.SIGHUP - 1) & 1
    process.kill()
    wait_until(lambda: not proc(child, "cmdline"))


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGQUIT])
def test_an_interrupted_run_keeps_what_it_has(pping, tmp_path, interruption):
    profile = pping.profile(faults=[{"call": "cuptiPCSamplingGetData", "block_ms": 600_000}])
    process = pping.start([pping.binary, "selftest", "--simulate", profile, "--only", "totals"])
    wait_until(lambda: list(tmp_path.glob("*.tar.gz")))
    process.send_signal(interruption)
    assert process.wait(30) == 1
    assert json.loads(archive_of(tmp_path)["verdict.json"])["experiments"][0]["outcome"] == "unfinished"


def test_a_killed_run_leaves_a_whole_archive_with_what_the_hung_child_observed(pping, tmp_path):
    profile = pping.profile(faults=[{"call": "cuptiPCSamplingGetData", "block_ms": 600_000}])
    command = [pping.binary, "selftest", "--simulate", profile, "--only", "exit,totals,record_ids"]
    process = pping.start(command, {"TMPDIR": str(tmp_path)})
    assert any(line.startswith("answered     record_ids") for line in process.stdout)
    wait_until(lambda: b"reasons" in archive_of(tmp_path).get("logs/totals-in-1.out", b""))
    process.kill()
    process.wait()
    files = archive_of(tmp_path)
    verdict = json.loads(files["verdict.json"])
    outcomes = [(finding["id"], finding["outcome"]) for finding in verdict["experiments"]]
    assert outcomes == [("record_ids", "answered"), ("totals", "unfinished"), ("exit", "unfinished")]
    assert verdict["runs"]["totals-in-1"]["ending"] == "running"
    assert files["verdict.txt"].endswith(b"To run the rest, pass --only totals,exit\n")


def test_the_budget_ends_a_hung_child_and_the_run(pping, tmp_path):
    faults = [{"call": "cuptiPCSamplingGetData", "block_ms": 600_000}]
    verdict, findings = selftest(pping, "totals,exit", "--budget", "3s", status=1, faults=faults)
    assert [finding["outcome"] for finding in findings.values()] == ["unfinished", "unfinished"]
    assert not any(name.startswith("exit") for name in verdict["runs"])
    assert json.loads(archive_of(tmp_path)["verdict.json"]) == verdict


def test_the_verdict_is_printed_even_if_the_archive_can_no_longer_be_written(pping, tmp_path):
    profile = pping.profile(faults=[{"call": "cuptiPCSamplingGetData", "block_ms": 600_000}])
    process = pping.start([pping.binary, "selftest", "-o", "out", "--simulate", profile, "--only", "totals", "--json"])
    # The file is empty until the first save, whose failure would end the run before it has a verdict.
    wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("out/*.tar.gz")))
    (tmp_path / "out").rename(tmp_path / "moved")
    process.send_signal(signal.SIGTERM)
    stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 2 and "out/pping-selftest-" in stderr
    assert json.loads(stdout)["experiments"][0]["id"] == "totals"


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a CUDA driver")
def test_without_a_gpu_it_says_so_and_leaves_nothing(pping, tmp_path):
    result = pping("selftest", "-o", "out", status=1)
    assert "no GPU" in result.stderr and not result.stdout and not list(tmp_path.iterdir())


def test_bad_usage_is_refused(pping, tmp_path):
    (tmp_path / "file").write_text("kept")
    assert "file" in pping("selftest", "-o", "file", "--simulate", pping.profile(), status=2).stderr
    assert "launch_counts" in pping("selftest", "--only", "nonsense", status=2).stderr
    assert (tmp_path / "file").read_text() == "kept"
