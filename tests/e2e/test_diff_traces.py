"""`pping diff` on small torch.profiler traces whose every duration is known. Times here are in microseconds."""

import json
import random

import pytest
from recordings import recording
from timelines import NCCL

BASE_SECONDS = 1_760_000_000
COPY = "Memcpy HtoD (Pinned -> Device)"


def decode(tokens):
    return f"execute_context_0(0)_generation_{tokens}({tokens})"


def prefill(tokens):
    return f"execute_context_1({tokens})_generation_0(0)"


def steps(count, annotation=decode(4), idle=100, **kernels):  # noqa: B008
    return [(annotation, list(kernels.items()), idle)] * count


def write(pping, name, all_steps, rank=None, gpu="NVIDIA H100", **header):
    """A step is an annotation, its operations and the idle time before them. They run back to back.

    An operation is a name, a duration and perhaps the Python function that launches it.
    """
    events, now = [], 0
    host = {"ph": "X", "pid": 100 + (rank or 0), "tid": 1}
    for annotation, operations, idle in all_steps:
        if annotation:
            wall = idle + sum(operation[1] for operation in operations)
            events.append(host | {"cat": "user_annotation", "name": annotation, "ts": now, "dur": wall})
        launched, now = now, now + idle
        for operation, duration, *site in operations:
            launched += 3
            args = {"correlation": len(events) + 1, "device": rank or 0, "stream": 7}
            events += [host | {"cat": "python_function", "name": own, "ts": launched - 1, "dur": 2.5} for own in site]
            events.append(
                host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": launched, "dur": 1, "args": args}
            )
            on_gpu = {"ph": "X", "pid": rank or 0, "tid": 7, "ts": now, "dur": duration, "args": args}
            events.append(on_gpu | {"cat": "gpu_memcpy" if operation == COPY else "kernel", "name": operation})
            now += duration
    header |= {"baseTimeNanoseconds": BASE_SECONDS * 10**9, "deviceProperties": [{"id": 0, "name": gpu}]}
    if rank is not None:
        header["distributedInfo"] = {"rank": rank, "world_size": 2}
    (pping.folder / name).write_text(json.dumps(header | {"traceEvents": events}))
    return name


def both(pping, old, new):
    return write(pping, "old.json", old), write(pping, "new.json", new)


def diff(pping, *args, status=0):
    return json.loads(pping("diff", *args, "--json", status=status).stdout)


def microseconds(change):
    return pytest.approx((change["old"] / 1000, change["new"] / 1000))


def by(key, rows):
    return {row[key]: row for row in rows}


def warnings(document):
    return [warning["id"] for warning in document["warnings"]]


def test_a_slower_step_is_traced_to_its_part_and_its_kernel(pping):
    sides = both(pping, steps(20, gemm=700, norm=200), steps(35, idle=130, gemm=770, norm=200))
    found = diff(pping, *sides)
    assert (found["schema"], found["basis"], found["gate"], found["warnings"]) == ("pping.diff/1", "per_step", None, [])
    headline = found["headline"]
    assert (headline["metric"], headline["relative"], headline["verdict"]) == ("step-p50", 0.1, "change")
    assert microseconds(headline) == (1000, 1100)
    split = {part: change["delta"] for part, change in found["steps"]["split"].items()}
    assert split == {"compute_ns": 70_000, "communication_ns": 0, "copies_ns": 0, "idle_ns": 30_000}
    gemm, norm = found["kernels"]
    assert (gemm["name"], gemm["time_ns"]["verdict"], norm["time_ns"]["verdict"]) == ("gemm", "change", "noise")
    assert microseconds(gemm["time_ns"]) == (700, 770)
    assert (gemm["launches"]["old"], gemm["launches"]["new"]) == (1, 1)
    assert (found["classes"][0]["label"], found["classes"][0]["time_ns"]["delta"]) == ("gemm", 70_000)
    assert len(diff(pping, *sides, "--top", 1)["kernels"]) == 1

    shown = pping("diff", *sides).stdout
    assert shown.startswith("SLOWER: the median step time went from 1.00 ms to 1.10 ms (+10.0%")
    assert "compute +70.0 us, idle +30.0 us" in shown
    assert shown.endswith("Next: pping diff old.json new.json --kernel gemm\n")
    assert pping("diff", *reversed(sides)).stdout.startswith("FASTER")
    narrow = pping("diff", *sides, env={"COLUMNS": "60"}).stdout
    assert max(map(len, narrow.splitlines())) <= 60, narrow


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--fail-above", "9.99"], 1),
        (["--fail-above", "10"], 0),
        (["--fail-above", "29%", "--metric", "idle"], 1),
        (["--fail-above", "8", "--metric", "kernel-time"], 0),
        (["--fail-above", "8", "--metric", "kernel-time", "--kernel", "GEMM"], 1),
        (["--fail-above", "0", "--metric", "launches"], 0),
    ],
)
def test_the_gate_fails_exactly_above_its_limit(pping, flags, status):
    sides = both(pping, steps(20, gemm=700, norm=200), steps(35, idle=130, gemm=770, norm=200))
    assert diff(pping, *sides, *flags, status=status)["gate"]["failed"] == bool(status)
    shown = pping("diff", *sides, *flags, status=status)
    assert ("Gate failed" in shown.stdout) == ("failed" in shown.stderr) == bool(status)


def test_a_slower_prefill_does_not_hide_behind_decode(pping):
    def traffic(prefills, gemm):
        return steps(40, gemm=900) + steps(prefills, prefill(512), gemm=gemm)

    failed = pping("diff", *both(pping, traffic(6, 3900), traffic(6, 5900)), "--fail-above", 5, status=1)
    assert failed.stdout.startswith("SLOWER: the median step time in prefill went from 4.00 ms to 6.00 ms")
    assert "the median step time in prefill grew by 50.00%" in failed.stderr
    short = pping("diff", *both(pping, traffic(3, 3900), traffic(3, 5900)), "--fail-above", 5).stdout
    assert "No verdict: prefill (+50.0%) has only 3 matched steps" in short


def test_no_change_is_said_only_if_no_row_changed(pping):
    old = steps(40, gemm=900) + steps(8, decode(32), gemm=1900)
    new = steps(40, gemm=900) + steps(8, decode(32), gemm=2900)
    assert pping("diff", *both(pping, old, new)).stdout.startswith("CHANGED IN PARTS")
    assert pping("diff", *both(pping, old, old)).stdout.startswith("NO CHANGE")


def test_another_mix_of_traffic_changes_nothing(pping):
    def traffic(small, large, long):
        def kind(annotation, first, second):
            return [(annotation, [("gemm", first, "m.py(1): qkv"), ("gemm", second, "m.py(9): mlp")], 100)]

        return (
            kind(decode(4), 100, 800) * small
            + kind(decode(32), 1500, 400) * large
            + kind(prefill(512), 9000, 900) * long
        )

    found = diff(pping, *both(pping, traffic(200, 20, 1), traffic(30, 300, 40) + steps(7, decode(9), gemm=5)))
    figures = found["steps"]
    # 30, 20 and 1 steps are what both have.
    assert microseconds(figures["p50_ns"]) == (1000, 1000)
    assert microseconds(figures["p99_ns"]) == (10_000, 10_000)
    assert microseconds(figures["mean_ns"]) == ((30 * 1000 + 20 * 2000 + 10_000) / 51,) * 2
    assert [row["time_ns"]["delta"] for row in found["kernels"] + found["call_sites"]] == [0, 0, 0]
    qkv = by("label", found["call_sites"])["qkv, m.py:1"]
    assert microseconds(qkv["time_ns"]) == ((30 * 100 + 20 * 1500 + 9000) / 51,) * 2
    assert [(found[side]["matched_steps"], found[side]["steps"]) for side in ("old", "new")] == [(221, 221), (370, 377)]
    assert figures["unmatched"] == [{"side": "new", "phase": "decode", "tokens": [9, 9], "steps": 7}]
    assert microseconds(diff(pping, "old.json", "new.json", "--tokens", 32)["headline"]) == (2000, 2000)


def test_steps_without_tokens_match_by_phase(pping):
    new = steps(5, decode(4), gemm=1100) + steps(5, decode(8), gemm=1100)
    found = diff(pping, *both(pping, steps(10, "execute_new_0_cached_4", gemm=900), new))
    assert microseconds(found["headline"]) == (1000, 1200)
    assert (found["new"]["matched_steps"], warnings(found)) == (10, ["tokens"])


def test_a_slow_rank_computes_while_the_other_waits(pping):
    def job(name, work):
        def rank(index):
            operations = [(COPY, 50), ("gemm", work[index]), (NCCL, 100 + max(work) - work[index])]
            return write(pping, f"{name}{index}.json", [(decode(4), operations, 50)] * 10, rank=index)

        return rank(0), rank(1)

    old, new = job("old", [800, 800]), job("new", [800, 1100])
    found = diff(pping, "--old", *old, "--new", *new)
    assert microseconds(found["headline"]) == (1000, 1300)
    assert found["old"]["steps"] == found["old"]["matched_steps"] == 10
    deltas = {row["rank"]: [part["delta"] for part in row["split"].values()] for row in found["steps"]["by_rank"]}
    assert deltas == {0: [0, 300_000, 0, 0], 1: [300_000, 0, 0, 0]}
    assert microseconds(found["steps"]["split"]["copies_ns"]) == (50, 50)

    ranks = diff(pping, "--old", *new, "--old-rank", 0, "--new-rank", 1, "--metric", "compute")
    assert microseconds(ranks["headline"]) == (800, 1100)


def test_two_windows_or_ranges_of_one_trace(pping):
    trace = write(pping, "one.json", steps(10, gemm=900) + steps(10, gemm=1400))
    cut = ["--old-to", f"{BASE_SECONDS}.0099", "--new-from", f"{BASE_SECONDS}.01"]
    for inputs in ([trace], [trace, trace]):
        found = diff(pping, *inputs, *cut)
        assert microseconds(found["headline"]) == (1000, 1500)
        assert microseconds(found["kernels"][0]["time_ns"]) == (900, 1400)
    assert diff(pping, trace, *cut[:2], "--last", "5ms")["headline"]["relative"] == 0.5

    ranges = write(pping, "ranges.json", steps(6, "before", gemm=100) + steps(6, "after", gemm=150))
    assert microseconds(diff(pping, ranges, "--old-range", "before", "--new-range", "after")["headline"]) == (600, 900)


def test_noise_is_told_from_change(pping):
    def jittery(seed, count, mean):
        chance = random.Random(seed)
        return [(decode(4), [("gemm", round(chance.gauss(mean, 100)))], 100) for _ in range(count)]

    # A scatter of 10% gives each median of 200 steps a standard error of 1.2533 x 10% / sqrt(200).
    margin = 3 * 2**0.5 * 1.2533 * 100_000 / 200**0.5
    old = write(pping, "old.json", jittery(0, 200, 900))
    for seed in range(1, 6):
        found = diff(pping, old, write(pping, "new.json", jittery(seed, 200, 900)))
        assert found["headline"]["margin"] == pytest.approx(margin, rel=0.3)
        assert found["steps"]["mean_ns"]["margin"] == pytest.approx(margin / 1.2533, rel=0.15)
        assert found["headline"]["verdict"] == found["kernels"][0]["time_ns"]["verdict"] == "noise"
    assert diff(pping, old, write(pping, "new.json", jittery(6, 200, 1000)))["headline"]["verdict"] == "change"
    few = diff(pping, old, write(pping, "new.json", jittery(7, 3, 1000)))
    assert few["headline"]["verdict"] == few["kernels"][0]["time_ns"]["verdict"] == "too_few"

    slight = pping("diff", *both(pping, steps(9, gemm=900), steps(9, gemm=905)), "--fail-above", 0.2, status=1)
    assert "within noise" in slight.stderr


def test_renamed_kernels_and_moved_call_sites_keep_their_rows(pping):
    def model(root, shift, gemm, pointwise, last):
        def site(line, function):
            return f"{root}/site-packages/model.py({line + shift}): {function}"

        operations = [(*gemm, site(10, "mlp")), (pointwise, 50, site(20, "norm")), (last[0], 30, site(40, last[1]))]
        return [(decode(4), operations, 100)] * 10

    tiles = "nvjet_tst_128x64_64x8_2x1_v_bz_TNT", "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
    old = model("/opt/a", 0, (tiles[0], 500), "triton_poi_fused_add_3", ("triton_red_fused_sum_1", "head"))
    new = model("/usr/b", 7, (tiles[1], 600), "triton_poi_fused_add_12", ("triton_red_fused_sum_2", "sample"))
    sides = both(pping, old, new)
    found = diff(pping, *sides)
    assert {row["name"]: (row["status"], row["old_name"], row["time_ns"]["delta"]) for row in found["kernels"]} == {
        tiles[1]: ("renamed", tiles[0], 100_000),
        "triton_poi_fused_add_12": ("renamed", "triton_poi_fused_add_3", 0),
        "triton_red_fused_sum_1": ("gone", None, -30_000),
        "triton_red_fused_sum_2": ("new", None, 30_000),
    }
    mlp = found["call_sites"][0]
    assert (mlp["label"], mlp["old_label"], mlp["time_ns"]["delta"]) == (
        "mlp, model.py:17",
        "mlp, model.py:10",
        100_000,
    )
    assert [row["name"] for row in diff(pping, *sides, "--kernel", "128x64")["kernels"]] == [tiles[1]]


def test_without_steps_totals_are_compared_and_length_is_pointed_out(pping):
    sides = both(pping, steps(10, None, gemm=300, norm=100), steps(20, None, gemm=330, norm=100))
    found = diff(pping, *sides, "--fail-above", 100, status=1)
    assert (found["basis"], found["steps"], warnings(found)) == ("total", None, ["length"])
    assert microseconds(found["headline"]) == (4000, 8600)
    assert microseconds(found["kernels"][0]["mean_ns"]) == (300, 330)
    assert microseconds(diff(pping, *sides, "--metric", "kernel-mean", "--fail-above", 10)["headline"]) == (200, 215)


def test_what_spoils_a_comparison_is_warned_of(pping):
    old = write(pping, "old.json", steps(10, gemm=900), cuda_driver_version=12080)
    traced = [(decode(4), [("gemm", 900, "m.py(1): f")], 100)] * 10 + steps(10, decode(5), gemm=900)
    new = write(pping, "new.json", traced, gpu="NVIDIA B200", cuda_driver_version=13000)
    assert warnings(diff(pping, old, new)) == ["gpu", "versions", "python_tracing", "unmatched"]
    shown = pping("diff", old, new).stdout
    assert "NVIDIA H100 -> NVIDIA B200" in shown and "12.8 -> 13.0" in shown
    assert "GPU models differ" in pping("diff", old, new, "--fail-above", 5, status=2).stderr
    assert "steps" in warnings(diff(pping, old, write(pping, "plain.json", steps(10, None, gemm=900))))


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["old.json", "new.json"], "the old side has 5 decode steps of 4 tokens"),
        (["old.json", "new.json", "--tokens", 4], "the new side has no kernels"),
        (["old.json", "new.json", "--totals", "--metric", "idle"], "needs steps"),
        (["old.json", "old.json", "--kernel", "absent"], '"absent"'),
        (["old.json", "old.json", "--metric", "samples"], "Record both with sampling"),
        (["old.json", "old.json", "--new-range", "absent"], "on the new side"),
        (["old.json", "absent.json"], "absent.json"),
        (["old.json"], "nothing to compare with"),
        (["old.json", "--old-from", "noon"], "--old-from"),
        (["old.json", "--old-from", "03:00", "--old-last", "5s"], "cannot be used with"),
    ],
)
def test_nothing_to_compare_is_never_a_pass(pping, args, words):
    both(pping, steps(5, decode(4), gemm=900), steps(5, decode(8), gemm=900))
    refused = pping("diff", *args, "--fail-above", 5, status=2)
    assert words in refused.stderr and refused.stdout == ""


def test_a_real_trace_does_not_differ_from_itself(pping):
    trace = recording("traces/vllm-rocm-decode-graph.json.gz")
    found = diff(pping, trace, trace, "--fail-above", 0)
    assert found["kernels"] and found["settings"] == []
    rows = found["kernels"] + found["classes"] + found["call_sites"]
    assert {(row["status"], row["time_ns"]["delta"]) for row in rows} == {("both", 0)}
