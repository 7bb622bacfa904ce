"""Why a kernel is slow. Profiles are made from the kernels' real SASS, so that the right answer is arithmetic."""

import json
import math

import pytest
from harness import ROOT, cubin, nvidia_tool, wait_until
from programs.disassembly import disassemble

SMS, CLOCK, PERIOD = 132, 1.98e9, 2**16
DRAM_BYTES_PER_SECOND = 2 * 2.619e9 * 5120 / 8
FULL_GRID = SMS * 16 * 1000


def line_of(tag, source="findings.cu"):
    lines = (ROOT / "tests/fixtures" / source).read_text().splitlines()
    return next(number for number, text in enumerate(lines, 1) if text.endswith(f"// {tag}"))


class Kernel:
    """Samples of a kernel whose instructions up to the first EXIT each run once in every warp."""

    def __init__(self, name, fixture="findings.sm_90"):
        self.name, self.cubin, self.samples = name, cubin(fixture), {}
        self.listing = disassemble(nvidia_tool("nvdisasm"), self.cubin)[name]
        self.executed = [pc for pc in self.listing if pc <= self.first("EXIT")]

    def first(self, opcode, after=-1):
        return next(pc for pc, each in self.listing.items() if pc > after and each.opcode.startswith(opcode))

    def add(self, pc, reason, count):
        at = self.samples.setdefault(hex(pc), {})
        at[reason] = at.get(reason, 0) + count
        return self

    def running(self, grid, seconds, waits_at, reason="long_scoreboard", resident_warps=64, skew=16):
        """What the sampler would see: one sample on each SM in each period, of one of its resident warps."""
        self.grid, self.duration_ns = grid, round(seconds * 1e9)
        all_samples, warps = seconds * CLOCK * SMS / PERIOD, grid * 4
        for pc in self.executed:
            # Nsight Compute's recordings show an issue at the instruction after it.
            self.add(pc + skew, "selected", math.ceil(warps / PERIOD / resident_warps))
        waiting = round(all_samples) - sum(at["selected"] for at in self.samples.values())
        busy = round(warps * len(self.executed) / PERIOD / 4)
        self.add(waits_at, reason, waiting)
        if reason != "not_selected":
            self.add(waits_at, f"{reason}_not_issued", round(all_samples) - busy)
        return self

    def report(self, pping, *flags, grid=FULL_GRID, launches=1, duration_ns=100_000, within=None, **options):
        grid, duration_ns = getattr(self, "grid", grid), getattr(self, "duration_ns", duration_ns)
        entry = {"duration_ns": duration_ns, "samples": self.samples} | options.pop("entry", {})
        body = f"gpu.Module({str(self.cubin)!r}).function({self.name!r})({launches}, grid={grid})"
        if within:
            body = f"import marks; marks.push({within!r}); {body}; marks.pop()"
        return pping.run(body, *flags, sass=True, kernels={self.name: entry}, **options)


def found(report):
    return [finding["id"] for finding in report["findings"]]


def streaming_copy(share_of_dram):
    kernel, grid = Kernel("copy"), 64 * PERIOD * 8
    return kernel.running(grid, grid * 128 * 8 / DRAM_BYTES_PER_SECOND / share_of_dram, kernel.first("FFMA"))


def test_a_streaming_kernel_is_bound_by_memory_and_its_load_gets_the_blame(pping):
    copy = streaming_copy(0.9)
    report = copy.report(pping)
    (kernel,), (finding,) = report["kernels"], report["findings"]
    roofline, threads = kernel["roofline"], copy.grid * 128
    for figure, truth in [("flops", 2 * threads), ("bytes", 8 * threads)]:
        low, high = roofline[f"{figure}_range"]
        assert roofline[figure] == pytest.approx(truth, rel=0.03) and low <= truth <= high < 1.5 * low
    assert (roofline["bound"], roofline["intensity"]) == ("memory", pytest.approx(0.25, rel=0.03))
    assert roofline["achieved"]["roof_share"]["value"] == pytest.approx(0.9, rel=0.03)
    assert kernel["occupancy"]["theoretical"] == 1

    waiting = kernel["stalls"]["long_scoreboard"]
    lines = {row["line"]: row for row in kernel["lines"]}
    load, use = lines[line_of("the load")], lines[line_of("the use")]
    assert (load["blamed"], use["blamed"], use["stalls"]["long_scoreboard"]) == (waiting, 0, waiting)
    assert [(cause["line"], cause["samples"]) for cause in use["waits_on"]] == [(load["line"], waiting)]
    assert [(family["family"], family["samples"]) for family in kernel["stall_families"]] == [("memory", waiting)]
    assert kernel["issue_slot_use"] == pytest.approx(1 - kernel["not_issued"]["long_scoreboard"] / kernel["samples"])

    assert (finding["id"], finding["kernel"], finding["line"]) == ("memory_bound", "copy", load["line"])
    assert finding["pcs"] == [copy.first("LDG")] and 0 < finding["at_stake_ns"] <= copy.duration_ns
    overview = pping("report", "capture").stdout
    assert overview.index("1. Memory-bound kernel: copy") < overview.index("launches  ")
    shown = pping("report", "capture", "--kernel", "copy").stdout
    assert f"findings.cu:{use['line']} waits for the global load LDG.E at findings.cu:{load['line']}" in shown


def test_the_same_kernel_far_from_the_roof_is_bound_by_latency(pping):
    report = streaming_copy(0.1).report(pping)
    assert (report["kernels"][0]["roofline"]["bound"], found(report)) == ("latency", ["latency_bound"])


def test_scalar_half_precision_is_not_counted_twice(pping):
    kernel, grid = Kernel("scalar_half"), 64 * PERIOD * 8
    kernel.running(grid, 0.01, kernel.first("STG"))
    assert kernel.report(pping)["kernels"][0]["roofline"]["flops"] == pytest.approx(2 * grid * 128, rel=0.03)


def test_without_tracing_the_work_still_comes_out(pping):
    copy = streaming_copy(0.9)
    (kernel,) = copy.report(pping, "--mode", "sample")["kernels"]
    assert kernel["roofline"]["bytes"] == pytest.approx(8 * copy.grid * 128, rel=0.03)
    assert (kernel["roofline"]["achieved"], kernel["occupancy"]["theoretical"]) == (None, 1)


def test_samples_that_went_missing_are_noticed(pping):
    copy = streaming_copy(0.9)
    copy.samples = {pc: {reason: count // 2 for reason, count in at.items()} for pc, at in copy.samples.items()}
    report = copy.report(pping)
    low, high = report["kernels"][0]["roofline"]["bytes_range"]
    assert "missing_samples" in found(report) and low <= 8 * copy.grid * 128 <= high


def test_a_healthy_kernel_gets_no_finding(pping):
    kernel, grid = Kernel("polynomial"), 64 * PERIOD
    seconds = grid * 4 * len(kernel.executed) / (4 * SMS * CLOCK) / 0.95
    report = kernel.running(grid, seconds, kernel.first("FFMA"), "math_pipe_throttle").report(pping)
    roofline = report["kernels"][0]["roofline"]
    assert (roofline["bound"], found(report)) == ("compute", [])
    assert roofline["flops"] == pytest.approx(grid * 128 * 513, rel=0.03)
    low, high = roofline["achieved"]["compute_roof_share"]["range"]
    assert (low, high) == pytest.approx([grid * 128 * 513 / seconds / (SMS * CLOCK * 256)] * 2, rel=0.03)


@pytest.mark.parametrize("skew", [0, 16])
def test_code_behind_a_bounds_check_is_counted_wherever_the_sampler_shows_an_issue(pping, skew):
    kernel, grid = Kernel("saxpy", "basic.sm_90"), 64 * PERIOD * 8
    kernel.executed = [pc for pc in kernel.listing if pc <= kernel.first("EXIT", after=kernel.first("STG"))]
    kernel.running(grid, grid * 128 * 12 / DRAM_BYTES_PER_SECOND / 0.9, kernel.first("FFMA"), skew=skew)
    roofline = kernel.report(pping)["kernels"][0]["roofline"]
    assert (roofline["flops"], roofline["bytes"]) == pytest.approx((grid * 128 * 2, grid * 128 * 12), rel=0.03)


@pytest.mark.parametrize(("share_of_dram", "expected"), [(0.15, "uncoalesced_access"), (0.9, "memory_bound")])
def test_a_stride_that_is_a_parameter_is_suspected_only_far_from_the_roof(pping, share_of_dram, expected):
    kernel, grid = Kernel("pitched"), 64 * PERIOD * 8
    kernel.running(grid, grid * 128 * 8 / DRAM_BYTES_PER_SECOND / share_of_dram, kernel.first("FFMA"))
    finding = kernel.report(pping)["findings"][0]
    assert (finding["id"], finding["line"]) == (expected, line_of("pitched load"))


def test_too_few_samples_give_no_roofline_and_say_how_many_more(pping):
    (kernel,) = Kernel("copy").add(0x10, "selected", 150).report(pping)["kernels"]
    assert kernel["roofline"] is None and "50 more" in kernel["roofline_missing"]


def test_a_wait_that_cannot_be_traced_stays_where_it_was_and_is_marked(pping):
    (row,) = Kernel("copy").add(0, "long_scoreboard", 9).report(pping)["kernels"][0]["instructions"]
    assert (row["pc"], row["blamed"], row["untraced"], row["waits_on"]) == (0, 9, 9, [])


def test_uncoalesced_access(pping):
    kernel = Kernel("strided")
    (finding,) = kernel.add(kernel.first("FFMA"), "long_scoreboard", 1000).report(pping)["findings"]
    assert (finding["id"], finding["line"]) == ("uncoalesced_access", line_of("strided load"))
    assert "32 sectors" in finding["fact"] and finding["at_stake_ns"] == 100_000 * 7 // 8


def test_an_asynchronous_copy_is_a_global_load(pping):
    kernel = Kernel("two_groups", "async_copies.sm_80")
    report = kernel.add(kernel.first("DEPBAR"), "long_scoreboard", 1000).report(
        pping, device={"compute_capability": [8, 0]}
    )
    (row,) = report["kernels"]
    copy = next(each for each in row["instructions"] if each["pc"] == kernel.first("LDGSTS"))
    # 32 lanes read 16 bytes each, side by side.
    assert copy["access"].items() >= {"space": "global", "is_store": False, "transactions": 16}.items()
    assert (copy["blamed"], copy["copy_store"]["space"]) == (1000, "shared")
    line = next(each for each in row["static"]["lines"] if each["line"] == line_of("first copy", "async_copies.cu"))
    assert (line["loads"], line["stores"]) == ({"global": 1}, {"shared": 1})


def test_fp64(pping):
    kernel = Kernel("wide_root")
    (finding,) = kernel.add(kernel.first("DFMA"), "math_pipe_throttle", 1000).report(pping)["findings"]
    assert (finding["id"], finding["line"]) == ("fp64", line_of("double literals"))


def test_barrier_imbalance(pping):
    kernel = Kernel("tree_sum", "analysis.sm_90")
    assert found(kernel.add(kernel.first("BAR") + 16, "barrier", 1000).report(pping)) == ["barrier_imbalance"]


def test_spills_are_measured_with_samples_and_marked_static_without(pping):
    kernel = Kernel("spills", "analysis.sm_90")
    kernel.add(kernel.first("STL"), "lg_throttle", 1000)
    (finding,) = kernel.report(pping)["findings"]
    assert (finding["id"], finding["line"], finding["at_stake_ns"]) == (
        "register_spills",
        line_of("local store", "analysis.cu"),
        100_000,
    )

    (pping.folder / "capture").rename(pping.folder / "sampled")
    report = kernel.report(pping, faults=["no_permission"])
    (finding,), (traced,) = report["findings"], report["kernels"]
    assert (finding["id"], finding["at_stake_ns"]) == ("register_spills", None) and "static" in finding["fact"]
    lines = {row["line"]: (row["loads"], row["stores"]) for row in traced["static"]["lines"]}
    assert lines[line_of("local store", "analysis.cu")] == ({"global": 1}, {"local": 1})
    assert (traced["static"]["stack_bytes"], traced["lines"], traced["roofline"]) == (1024, [], None)
    assert "Static analysis:" in pping("report", "capture", "--kernel", "spills").stdout


def test_a_gemm_off_the_tensor_cores(pping):
    assert found(Kernel("plain_sgemm").report(pping, "--mode", "trace")) == ["gemm_off_tensor_cores"]


@pytest.mark.parametrize(
    ("grid", "duration_ns", "entry", "expected", "at_stake"),
    [
        (33, 100_000, {}, "small_grid", 0.75),
        (33, 2_000, {}, None, None),
        (SMS * 20, 100_000, {}, "tail_effect", 0.5 * 0.75),
        (FULL_GRID, 100_000, {"registers_per_thread": 255}, "low_occupancy", 1 - 8 / 64),
        (SMS * 20, 2_000, {}, None, None),
        (FULL_GRID, 100_000, {}, None, None),
    ],
)
def test_launch_shapes_are_judged_without_samples(pping, grid, duration_ns, entry, expected, at_stake):
    report = Kernel("copy").report(pping, "--mode", "trace", grid=grid, duration_ns=duration_ns, entry=entry)
    assert [(row["id"], row["at_stake_share"]) for row in report["findings"]] == [(expected, at_stake)] * bool(expected)
    if entry:
        assert report["kernels"][0]["occupancy"].items() >= {"theoretical": 8 / 64, "limited_by": "registers"}.items()


def test_lost_samples(pping):
    (finding,) = pping.run("saxpy()", faults=["dropped_samples=150"])["findings"][-1:]
    assert (finding["id"], finding["kernel"]) == ("lost_samples", None) and "75%" in finding["fact"]


def test_device_metrics_and_throttling(pping):
    nvml = {"sm_clock_hz": 1.485e9, "power_watts": 699.5, "throttle_reasons": 0x4, "gpm": {"2": 85, "10": 40.5}}
    nvml |= {
        "temperature_celsius": None,
        "pcie_bytes_per_second": [3 << 20, 5 << 20],
        "nvlink_bytes_per_second": [8e9, 4e9],
    }
    report = pping.run(
        f"gpu.start({str(cubin())!r}, device=1).function('scale')(1000); time.sleep(1.2)", nvml=nvml, device_count=2
    )
    means = {name: level and level["mean"] for name, level in report["devices"][1]["metrics"].items()}
    assert (
        means.items()
        >= {"sm_clock_hz": 1.485e9, "power_watts": 699.5, "sm_active": 0.85, "dram_bandwidth": 0.405}.items()
    )
    assert means.items() >= {"temperature_celsius": None, "tensor_active": None, "throttled_by_heat": 0}.items()
    assert (means["pcie_sent_bytes_per_second"], means["pcie_received_bytes_per_second"]) == (3 << 20, 5 << 20)
    assert means["nvlink_sent_bytes_per_second"] == pytest.approx(
        2 * means["nvlink_received_bytes_per_second"], rel=0.01
    )
    assert means["nvlink_sent_bytes_per_second"] == pytest.approx(8e9, rel=0.5)
    throttled = [finding for finding in report["findings"] if finding["id"] == "clock_throttling"]
    assert "power cap" in throttled[0]["fact"] and sum(finding["at_stake_ns"] for finding in throttled) == 250_000


# The bits are nvmlClocksEventReasonBoardLimit and nvmlClocksEventReasonReliability of nvml.h 13.5.
@pytest.mark.parametrize("bit, reason", [(0x200, "board_limit"), (0x400, "reliability")])
def test_the_boards_and_the_reliability_limit_count_as_throttling(pping, bit, reason):
    report = pping.run("scale(1000)", nvml={"sm_clock_hz": 1.485e9, "throttle_reasons": bit})
    metrics = report["devices"][0]["metrics"]
    assert [name for name in metrics if "throttled" in name and metrics[name]["mean"]] == [f"throttled_by_{reason}"]
    (finding,) = [finding for finding in report["findings"] if finding["id"] == "clock_throttling"]
    assert reason.split("_")[0] in finding["fact"] and finding["at_stake_ns"] == 250_000


def test_a_card_before_hopper_has_no_gpm_and_an_idle_one_is_not_throttled(pping):
    nvml = {"throttle_reasons": 0x5, "busy_percent": 0, "pcie_bytes_per_second": [1 << 20, 0], "gpm": {"2": 85}}
    report = pping.run("scale(); time.sleep(0.6)", device={"compute_capability": [8, 0]}, nvml=nvml)
    metrics = report["devices"][0]["metrics"]
    assert (metrics["sm_active"], metrics["busy_sm_clock_hz"], found(report)) == (None, None, [])
    assert metrics["pcie_sent_bytes_per_second"]["mean"] == 1 << 20


@pytest.mark.parametrize("call", ["nvmlInit_v2", "nvmlDeviceGetHandleByUUID"])
def test_without_nvml_the_report_says_why(pping, call):
    (device,) = pping.run("scale()", faults=[{"call": call, "code": 9}])["devices"]
    assert device["metrics"] is None and "NVML" in device["metrics_missing"]


def test_thresholds_can_be_overridden_and_are_reloaded(pping):
    own = pping.folder / "thresholds.toml"
    own.write_text(pping("thresholds").stdout)
    collector = pping.collect("--thresholds", own)
    pping.engine("saxpy()").finish()

    def live():
        path = pping.folder / "capture/report.json"
        return json.loads(path.read_text()) if path.exists() else {"findings": []}

    wait_until(lambda: found(live()) == ["small_grid"])
    own.write_text("\ufeff[small_grid]\r\nmin_duration_ns =\xa020_000\r\n")
    wait_until(lambda: found(live()) == [])
    assert (found(pping.report()), found(pping.report("--thresholds", own))) == (["small_grid"], [])

    for text, said in [
        ("[small_grid]\n\nmin_duration = 1", "line 3"),
        ("[small]", "small_grid"),
        ("[all]\nmin_kernel_share = 5", "from 0 to 1"),
        ("[all]\nmin_samples = nan", "0 or more"),
        ("[all]\nmin_samples = '5'", "line 2"),
    ]:
        own.write_text(text)
        error = pping("report", "capture", "--thresholds", own, status=2).stderr
        assert said in error and "thresholds.toml" in error
    wait_until(lambda: any("thresholds were not changed" in note for note in live()["source"]["notes"]))
    assert found(live()) == []
    pping.complete(collector)


@pytest.mark.parametrize(
    ("columns", "disagreement"), [(513, None), (171, "times the FLOPs"), (2052, "samples show only")]
)
def test_the_work_from_samples_is_compared_with_that_of_the_shapes(pping, columns, disagreement):
    kernel, grid = Kernel("polynomial"), 64 * PERIOD
    seconds = grid * 4 * len(kernel.executed) / (4 * SMS * CLOCK) / 0.95
    kernel.running(grid, seconds, kernel.first("FFMA"), "math_pipe_throttle")
    kernel.report(pping, within=f"aten::mm, sizes = [[{grid}, 64], [64, {columns}]]")
    sampled = pping.report("--by", "operator")["groups"][0]["from_samples"]
    assert (sampled["flops"], sampled["flops_from_shapes"]) == (
        pytest.approx(grid * 128 * 513, rel=0.03),
        grid * 128 * columns,
    )
    assert ("(!)" in pping("report", "capture", "--by", "operator").stdout) == bool(disagreement)
    assert disagreement in sampled["disagreement"] if disagreement else sampled["disagreement"] is None
