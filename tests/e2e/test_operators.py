"""`--by operator` on real traces, against what a few lines work out from their events."""

import bisect
import collections
import gzip
import json
import lzma
import math
import shutil

import pytest
from recordings import recording

PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm")
ROCM_REPLAY = "traces/vllm-rocm-decode-graph.json.gz"
ROCM_CAPTURE = "traces/vllm-rocm-decode-graph.capture.json.gz"


def events(name, categories):
    with gzip.open(recording(name)) as file:
        found = collections.defaultdict(list)
        for event in sorted(json.load(file)["traceEvents"], key=lambda event: event.get("ts", 0)):
            found[event.get("cat")].append(event)
    return [found[each] for each in categories]


def product_rates(operators, kernels):
    """FLOPs and bytes per second by name and shapes. `kernels` has each one's `External id` and duration."""
    microseconds = collections.Counter()
    for call, duration in kernels:
        microseconds[call] += duration
    totals = collections.defaultdict(lambda: [0, 0, 0])
    for event in operators:
        if event["name"] in PRODUCTS and microseconds[event["args"]["External id"]]:
            shapes = event["args"]["Input Dims"]
            *bias, (*batch, m, k), (*_, n) = (shape for shape in shapes if shape)
            width = {"c10::BFloat16": 2, "float": 4}[event["args"]["Input type"][0]]
            sums = totals[event["name"], str(shapes)]
            sums[0] += 2 * math.prod(batch) * m * n * k
            sums[1] += width * (math.prod(batch) * (m * k + k * n + m * n) + sum(map(math.prod, bias)))
            sums[2] += microseconds[event["args"]["External id"]] / 1e6
    return {key: (flops / seconds, size / seconds) for key, (flops, size, seconds) in totals.items()}


def assert_rates(report, expected, names=PRODUCTS):
    products = [group for group in report["groups"] if group["operator"] in names]
    found = {
        (row["operator"], str(row["shapes"])): (row["flops_per_second"], row["bytes_per_second"]) for row in products
    }
    assert expected and found == {key: pytest.approx(rates, rel=1e-3) for key, rates in expected.items()}
    assert sum(group["time_ns"] for group in report["groups"]) == report["totals"]["time_ns"]
    return products


@pytest.mark.parametrize(
    ("name", "flops_per_second", "bytes_per_second"),
    [
        ("traces/vllm-moe-b200-eager.json.gz", 2250e12, 7700e9),
        *[(f"traces/sglang-gb300-tp4/bs16-TP-{rank}.trace.json.gz", 2500e12, 8000e9) for rank in range(4)],
    ],
)
def test_products_have_the_rates_of_their_events(pping, name, flops_per_second, bytes_per_second):
    operators, kernels = events(name, ["cpu_op", "kernel"])
    expected = product_rates(operators, [(kernel["args"].get("External id"), kernel["dur"]) for kernel in kernels])
    report = pping.report("--by", "operator", capture=recording(name))
    for row in assert_rates(report, expected):
        share = max(row["flops_per_second"] / flops_per_second, row["bytes_per_second"] / bytes_per_second)
        assert row["share_of_peak"] == pytest.approx(share)
    assert report["devices"][0]["peaks"]["from_datasheet"]


@pytest.mark.parametrize("name", ["traces/train-nccl-rank0.json.gz", "traces/train-nccl-rank1.json.gz"])
def test_products_of_a_trace_without_ids_are_found_by_time(pping, name):
    operators, calls, kernels = events(name, ["cpu_op", "cuda_runtime", "kernel"])
    operators.sort(key=lambda event: (event["tid"], event["ts"], -event["dur"]))
    for number, event in enumerate(operators):
        event["args"]["External id"] = number
    starts, around = [(event["tid"], event["ts"]) for event in operators], {}
    for call in calls:
        begun = reversed(range(bisect.bisect_right(starts, (call["tid"], call["ts"]))))
        innermost = next((at for at in begun if call["ts"] < starts[at][1] + operators[at]["dur"]), None)
        around[call["args"]["correlation"]] = innermost if innermost and starts[innermost][0] == call["tid"] else None
    expected = product_rates(
        operators, [(around.get(kernel["args"]["correlation"]), kernel["dur"]) for kernel in kernels]
    )
    assert_rates(pping.report("--by", "operator", capture=recording(name)), expected)
    text = pping("report", recording(name), "--by", "operator").stdout
    assert "more shapes" in text and text.count("aten::mm") <= 7


def test_a_replay_gets_the_operators_of_its_capture(pping):
    operators, calls = events(ROCM_CAPTURE, ["cpu_op", "cuda_runtime"])
    begin, end = ([call["name"] for call in calls].index(f"hipStream{edge}Capture") for edge in ("Begin", "End"))
    launches = [call["args"] for call in calls[begin:end] if "Launch" in call["name"]]
    kernels, calls = events(ROCM_REPLAY, ["kernel", "cuda_runtime"])
    [replay] = [call["args"]["correlation"] for call in calls if call["name"] == "hipGraphLaunch"]
    replayed = [kernel for kernel in kernels if kernel["args"]["correlation"] == replay]
    expected = product_rates(
        operators, [(launch["External id"], kernel["dur"]) for launch, kernel in zip(launches, replayed, strict=True)]
    )

    for folder, below in [("beside", "."), ("nested", "capture_traces")]:
        (pping.folder / folder / below).mkdir(parents=True)
        shutil.copy(recording(ROCM_REPLAY), pping.folder / folder)
        shutil.copy(recording(ROCM_CAPTURE), pping.folder / folder / below)
    both = [recording(ROCM_REPLAY), recording(ROCM_CAPTURE)]
    for first, *others in [both, both[::-1], ["beside"], ["nested"]]:
        report = pping.report(*others, "--by", "operator", capture=first)
        assert report["totals"]["launches"] == len(kernels)
        products = assert_rates(report, expected, ["aten::addmm"])
        assert [(row["calls"], row["padding_share"], row["share_of_peak"]) for row in products] == [(24, 0, None)] * 3
        assert all(row["modules"] for row in products)


def test_operators_without_shapes_have_names_and_no_work(pping):
    (pping.folder / "h100.sqlite").write_bytes(lzma.decompress(recording("nsys/h100-2gpu.sqlite.xz").read_bytes()))
    for capture in ("h100.sqlite", recording("traces/vllm-moe-rtx3090-graphs.json.gz")):
        report = pping.report("--by", "operator", capture=capture)
        [product] = [group for group in report["groups"] if group["operator"] == "aten::mm"]
        assert product["calls"] > 0
        assert [product[field] for field in ("shapes", "flops", "bytes", "share_of_peak")] == [None] * 4
        assert not [row for row in report["ranges"] if "op_id" in row["name"]]
    selected = pping.report("--range", "aten::mm", capture="h100.sqlite")
    assert {kernel["class"] for kernel in selected["kernels"]} == {"gemm"}


def test_the_row_of_an_operators_other_shapes_says_what_they_reach_together(pping):
    trace = []
    for call in range(1, 10):
        # An H100 reads these 67 MB in 20 us, whatever the few rows.
        dims = {"Input Dims": [[call, 4096], [4096, 8192]], "Input type": ["c10::BFloat16"] * 2}
        host = {"ph": "X", "pid": 1, "tid": 1, "ts": 1000 * call, "dur": 5}
        on_gpu = {"ph": "X", "pid": 0, "tid": 7, "ts": 1000 * call + 10, "dur": 40}
        trace += [
            host | {"cat": "cpu_op", "name": "aten::mm", "dur": 9, "args": dims},
            host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": {"correlation": call}},
            on_gpu | {"cat": "kernel", "name": "sgemm", "args": {"correlation": call, "device": 0, "stream": 7}},
        ]
    devices = [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]
    (pping.folder / "trace.json").write_text(json.dumps({"deviceProperties": devices, "traceEvents": trace}))
    text = pping("report", "trace.json", "--by", "operator", "--top", "7").stdout
    (row,) = (line for line in text.splitlines() if "3 more shapes" in line)
    assert "50% of peak, on average" in row
