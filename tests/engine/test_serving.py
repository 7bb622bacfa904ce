"""What every engine's capture must say about its steps, requests, ranks and losses."""

import json
import re
import signal
from collections import Counter

import pytest
from models import MODELS
from servers import CASES, PROFILE, REQUESTS

VLLM_CASES = [name for name, case in CASES.items() if case.engine == "vllm"]


def usages(served):
    return [
        (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) for reply in served.outcome["responses"]
    ]


def our_requests(served):
    """The report without what the engine asked of itself to warm up."""
    return served.report_with("--from", f"{served.outcome['sent_at']:.3f}")


def launches(report, is_wanted):
    return sum(kernel["launches"] for kernel in report["kernels"] if is_wanted(kernel))


def test_the_engine_serves_and_ends_as_it_would_alone(served):
    assert usages(served) == REQUESTS
    # SGLang ends by killing its own process tree.
    assert served.outcome["status"] == {"vllm": 0, "sglang": -signal.SIGKILL}[served.case.engine]
    assert not re.findall(r"stand-in (?:violation|runtime):.*|panicked.*|Traceback.*", served.log)
    assert not re.findall(r"pping: (?!profiling vLLM into|(?:end of the )?stuck step: Step ).*", served.log)


def test_only_a_step_that_really_takes_ten_seconds_is_stuck(served):
    """With empty caches, one in which a kernel is compiled does."""
    walls = {(step["rank"], step["number"]): step["wall_ns"] for step in served.report["steps"]["each"]}
    for hang in served.report["hangs"]:
        in_step = [process for process in hang["processes"] if process["symptom"] == "open_step"]
        assert hang["state"] == "recovered" and in_step
        assert all(walls[process["rank"], process["step"]["number"]] >= 9.5e9 for process in in_step)


def test_nothing_is_lost(served):
    report = served.report_with("--include-startup")
    assert {what: amount for what, amount in report["loss"].items() if amount} == {}
    assert (report["source"]["kind"], report["source"]["modes"]) == ("simulated", ["sample", "trace"])
    assert report["totals"]["timed_launches"] == report["totals"]["launches"]
    assert served.report["timeline"]["unknown_ns"] == 0


def test_kernels_have_the_profiles_times_and_samples(served):
    listed, report = json.loads(PROFILE.read_text())["kernels"], served.report_with("--include-startup")
    assert report["totals"]["samples"] > 0
    true_ns = misplaced_ns = 0
    for kernel in report["kernels"]:
        profile = listed.get(kernel["name"], {"duration_ns": 1000, "samples": {}})
        samples = sum(sum(counts.values()) for counts in profile["samples"].values())
        assert kernel["samples"] == kernel["launches"] * samples, kernel["name"]
        error_ns = kernel["time_ns"]["total"] - kernel["launches"] * profile["duration_ns"]
        assert error_ns == 0 or kernel["time_estimated"], kernel["name"]
        true_ns, misplaced_ns = true_ns + kernel["launches"] * profile["duration_ns"], misplaced_ns + abs(error_ns)
    has_whole_graphs = served.case.graphs == "whole" and "--enforce-eager" not in served.case.flags
    assert (report["totals"]["estimated_time_ns"] > 0) == has_whole_graphs
    assert misplaced_ns <= 0.02 * true_ns


def test_a_short_run_keeps_its_samples(served):
    """The engine is stopped right after its last response, between two drains by the clock."""
    report, listed = served.report, json.loads(PROFILE.read_text())["kernels"]
    sampled = [kernel for kernel in report["kernels"] if kernel["name"] in listed]
    for kernel in sampled:
        each = sum(sum(counts.values()) for counts in listed[kernel["name"]]["samples"].values())
        # Those of a drain that also holds start-up's launches are shared out by time.
        assert kernel["samples"] == pytest.approx(kernel["launches"] * each, rel=0.02), kernel["name"]
    assert sampled and "without running its exit handlers" not in str(report["source"]["notes"])
    assert report["overhead"]["drains"] >= served.case.ranks and report["overhead"]["drain_ns"] > 0


def test_the_steps_tokens_add_up_to_the_responses(served):
    steps = our_requests(served)["steps"]
    prefill, decode = (sum(row[f"{kind}_tokens"] for row in steps["phases"]) for kind in ("prefill", "decode"))
    assert prefill == sum(prompt for prompt, _ in REQUESTS)
    # A request's first token comes from its prefill. SGLang starts a step before it has seen that a request has ended.
    surplus = decode - sum(output - 1 for _, output in REQUESTS)
    assert 0 <= surplus <= (len(REQUESTS) if served.case.engine == "sglang" else 0)
    assert steps["unfinished"] == 0 and all(step["launches"] > 0 for step in steps["each"])


def test_each_request_is_found_by_the_id_of_its_response(served):
    for reply, (prompt, output) in zip(served.outcome["responses"], REQUESTS, strict=True):
        request = json.loads(served.pping("requests", "--id", reply["id"], "--json"))["capture"]["request"]
        assert (request["state"], request["prompt_tokens"], request["output_tokens"]) == ("finished", prompt, output)
        assert request["arrived"] <= request["scheduled"] <= request["first_token"] <= request["ended"]
        assert request["gpu_ns"] > 0


def test_each_process_has_its_role_rank_and_gpu(served):
    found = Counter((row["role"], row["rank"], tuple(row["devices"])) for row in served.report["processes"])
    if served.case.ranks == 1:
        expected = [({"vllm": "engine core", "sglang": "scheduler"}[served.case.engine], 0, (0,))]
    else:
        expected = [("engine core", None, ()), *(("worker", rank, (rank,)) for rank in range(served.case.ranks))]
    assert found == Counter([("api server", None, ()), *expected])


def test_each_step_has_one_attention_kernel_for_each_layer_and_rank(served):
    report = our_requests(served)
    config = MODELS[served.case.model]
    layers = config["num_hidden_layers"] - config.get("layer_types", []).count("mamba")
    expected = report["steps"]["count"] * layers * served.case.ranks
    assert launches(report, lambda kernel: kernel["label"].startswith("FA3 fwd")) == expected


@pytest.mark.cases("dense-cold", "dense-warm", "eager", "quantized", "two-ranks", "sglang")
def test_each_step_has_four_products_for_each_layer_and_one_for_the_logits(served):
    report = our_requests(served)
    products = 4 * MODELS[served.case.model]["num_hidden_layers"] + 1
    expected = report["steps"]["count"] * products * served.case.ranks
    assert launches(report, lambda kernel: kernel["class"] == "gemm") == expected


def test_graphs_are_replayed_unless_they_are_turned_off(served):
    sites = [site for kernel in served.report["kernels"] for site in kernel["call_sites"]]
    assert any(site["via_graph"] for site in sites) == ("--enforce-eager" not in served.case.flags)


@pytest.mark.cases(*VLLM_CASES)
def test_the_memory_holds_the_kv_cache_that_vllm_mapped(served):
    cache_bytes = float(re.search(r"Extended KV cache to \d+ blocks \(([\d.]+) GiB\)", served.log)[1]) * 2**30
    peaks = [memory["peak_bytes"] for memory in served.report["memory"]]
    assert len(peaks) == served.case.ranks and all(cache_bytes < peak < cache_bytes + 2**29 for peak in peaks)


@pytest.mark.cases("dense-cold", "dense-warm", "moe-warm")
def test_only_an_empty_cache_makes_vllm_compile(served):
    assert bool(served.outcome["compiled"]) == served.case.is_cold, served.outcome["compiled"]


@pytest.mark.cases("moe")
def test_each_layer_of_experts_has_two_grouped_products(served):
    report = served.report
    assert launches(report, lambda kernel: kernel["name"] == "fused_moe_kernel") == report["steps"]["count"] * 2 * 2


@pytest.mark.cases("moe")
def test_a_late_compilation_is_the_cause_of_its_slow_step(served):
    assert "JIT compilation during inference: fused_moe_kernel" in served.log
    step = served.report["steps"]["slow"][0]
    cause = step["causes"][0]
    assert (step["prefill_tokens"], cause["kind"]) == (served.case.unprepared_prompt, "compilation")
    assert cause["name"].startswith("Triton compilation of fused_moe_kernel in ")
    assert "Triton compilation of fused_moe_kernel" in " ".join(served.pping("report").split())


@pytest.mark.cases("two-ranks")
def test_the_ranks_take_the_same_steps_and_communicate(served):
    report, layers = served.report, MODELS["llama"]["num_hidden_layers"]
    by_rank = [
        [(step["prefill_tokens"], step["decode_tokens"]) for step in report["steps"]["each"] if step["rank"] == rank]
        for rank in (0, 1)
    ]
    assert by_rank[0] == by_rank[1] and len(by_rank[0]) == report["steps"]["count"]
    # Two all-reduces in each layer, one after the embedding, and an all-gather of the logits.
    expected = report["steps"]["count"] * (2 * layers + 2) * 2
    assert launches(report, lambda kernel: kernel["class"] == "communication") == expected


@pytest.mark.cases("two-ranks")
def test_inductors_kernels_have_their_configuration(served):
    kernels = [kernel for kernel in served.report["kernels"] if kernel["library"] == "Inductor"]
    assert kernels
    for variant in (variant for kernel in kernels for variant in kernel["variants"]):
        settings = variant["triton"]
        assert settings["num_warps"] * 32 == variant["block"][0] and settings["num_stages"] >= 1
        assert any("BLOCK" in name for name in settings["constants"])


@pytest.mark.cases("two-ranks")
def test_an_all_reduce_has_the_hidden_states_of_its_step_and_both_gpus_use_energy(served):
    report, token_bytes = served.report_with("--tokens", "1"), 2 * MODELS[served.case.model]["hidden_size"]
    rows = [row for row in report["timeline"]["collective_sizes"] if row["kind"] == "all_reduce"]
    assert {(row["bytes"], row["bytes_estimated"], row["ranks"]) for row in rows} == {(token_bytes, True, 2)}
    energy = served.report["energy"]
    assert energy["gpus"] == 2 and energy["joules_per_token"] > 0
