"""The step budget and graphs by position, on real traces. Expected times are added up from the files' own events."""

import gzip
import json
from collections import defaultdict

import pytest
from recordings import recording

RTX_3090 = "traces/vllm-moe-rtx3090-graphs.json.gz"
TRACES = [
    RTX_3090,
    "traces/sglang-gb300-tp4",
    "traces/vllm-moe-b200-eager.json.gz",
    "traces/vllm-rocm-decode-graph.json.gz",
    "traces/sglang-mi300x-decode-graph.json.gz",
    "traces/train-nccl-rank0.json.gz",
]


def positions(pping, trace, *flags):
    groups = pping.report("--by", "position", *flags, capture=recording(trace))["groups"]
    assert sum(group["share"] for group in groups) == pytest.approx(1)
    return [group for group in groups if group.get("graph") == 1]


@pytest.mark.parametrize("trace", TRACES)
def test_each_budget_adds_up_to_its_mean_step(pping, trace):
    steps = pping.report(capture=recording(trace))["steps"]
    assert steps["phases"]
    for group in steps["phases"] + steps["by_tokens"]:
        budget = group["budget"]
        assert sum(part["time_ns"] for part in budget) == group["wall_ns"]["mean"]
        assert len({part["name"] for part in budget}) == len(budget)
        assert all(part["floor_ns"] is None or 0 < part["floor_ns"] <= part["time_ns"] for part in budget)


def test_marlins_two_products_have_their_own_positions(pping):
    replays = defaultdict(list)
    for event in json.loads(gzip.decompress(recording(RTX_3090).read_bytes()))["traceEvents"]:
        if event.get("cat") == "kernel" and "Marlin<" in event["name"]:
            replays[event["args"]["correlation"]].append((event["ts"], event["dur"]))
    in_order = [duration for own in replays.values() if len(own) == 48 for _, duration in sorted(own)]
    layer = [group for group in positions(pping, RTX_3090, "--phase", "decode") if group["repeats"] > 1]
    assert [group["repeats"] for group in layer] == [24] * 17
    marlin = [group["time_ns"] / 1000 for group in layer if "Marlin" in group["label"]]
    assert marlin == pytest.approx([sum(in_order[0::2]), sum(in_order[1::2])])


@pytest.mark.parametrize(
    ("trace", "layers"),
    [("sglang-gb300-tp4", 48), ("sglang-mi300x-decode-graph.json.gz", 36), ("vllm-rocm-decode-graph.json.gz", 24)],
)
def test_a_graph_folds_into_the_layers_of_its_model(pping, trace, layers):
    graph = positions(pping, f"traces/{trace}", "--phase", "decode")
    assert graph[0]["layers"] == max(group["repeats"] for group in graph) == layers
    assert sum(group["repeats"] == layers for group in graph) >= 13 and len(graph) < 25


def test_the_sampler_that_sorts_is_one_part_and_a_finding(pping):
    report = pping.report("--phase", "decode", capture=recording(RTX_3090))
    (decode,) = report["steps"]["phases"]
    (sampler,) = (part for part in decode["budget"] if part["name"] == "sampler")
    assert sampler["time_ns"] / decode["per_step"]["kernel_ns"] == pytest.approx(0.07, abs=0.005)
    (finding,) = (finding for finding in report["findings"][:3] if finding["id"] == "sampler_sorts")
    assert finding["at_stake_per_step_ns"] == sampler["time_ns"]
    assert "apply_top_k_top_p" in finding["fact"] and "VLLM_USE_FLASHINFER_SAMPLER" in finding["advice"]


def test_the_first_screen_names_a_step_that_lifts_the_mean_and_what_its_limits_lack(pping):
    trace = recording("traces/sglang-gb300-tp4/bs16-TP-0.trace.json.gz")
    (decode,) = pping.report("--phase", "decode", capture=trace)["steps"]["phases"]
    wall = decode["wall_ns"]
    rest = (wall["total"] - wall["max"]) / (decode["count"] - 1)
    text = " ".join(pping("report", trace, "--phase", "decode").stdout.split())
    assert (
        f"The longest step takes {wall['max'] / 1e6:.2f} ms. Without that step, the mean is about {rest / 1e6:.2f} ms."
        in text
    )
    # Only the collectives have floors, which say nothing of the step.
    assert "At the GPU's peak rates" not in text and "record_shapes=True" in text
