"""From CUDA_INJECTION64_PATH to the report. Without faults a right report is the profile times the launches."""

import json
import subprocess
import sys

import jsonschema
import pytest
from harness import KERNELS, ROOT, assert_exact, cubin, kernels, notes, nvidia_tool

WORK = """
saxpy(30)
with gpu.capture() as graph:
    saxpy()
    reduce(2)
graph.instantiate()(100)
scale(5)
"""
LAUNCHES = {"saxpy": 130, "reduce": 200, "scale": 5}
MODES = {"auto": ["sample", "trace"], "both": ["sample", "trace"], "sample": ["sample"], "trace": ["trace"]}


def test_the_report_has_each_figure_of_the_profile(pping):
    report = pping.run(WORK, sass=True)
    assert_exact(report, LAUNCHES)
    assert (report["schema"], report["source"]["kind"], report["source"]["notes"]) == (
        "pping.report/1",
        "simulated",
        [],
    )
    assert [row["name"] for row in report["kernels"]] == ["saxpy", "reduce", "scale"]
    saxpy = report["kernels"][0]
    assert saxpy["time_ns"] == {"total": 130 * 12_000} | dict.fromkeys(["mean", "p50", "p99", "min", "max"], 12_000)
    assert saxpy["share"] == pytest.approx(1_560_000 / (1_560_000 + 600_000 + 5_000))
    assert saxpy["stalls"] == {
        "long_scoreboard": 130 * 40,
        "selected": 130 * 2,
        "wait": 130 * 5,
        "not_selected": 130 * 3,
    }
    assert saxpy["not_issued"] == {"long_scoreboard": 130 * 31}
    assert saxpy["warp_states"] == pytest.approx({"issued": 2 / 50, "ready": 3 / 50, "stalled": 45 / 50})

    hot, line = saxpy["instructions"][0], saxpy["lines"][0]
    listing = subprocess.check_output([nvidia_tool("nvdisasm"), cubin()], text=True).split(".text.saxpy:")[1]
    assert (hot["pc"], hot["samples"]) == (0xD0, 130 * 42)
    assert hot["sass"] == " ".join(listing.split("/*00d0*/")[1].split(";")[0].split())
    source = ROOT / "tests/fixtures/basic.cu"
    assert (line["file"], line["line"]) == (hot["file"], hot["line"]) and source.samefile(line["file"])
    assert line["text"] == source.read_text().splitlines()[line["line"] - 1] and "x[index]" in line["text"]

    device = report["devices"][0]
    assert (device["index"], device["compute_capability"], device["sm_count"]) == (0, "9.0", 132)
    assert report == json.loads((pping.folder / "capture/report.json").read_text())
    schema = json.loads(pping("schema").stdout)
    for flags in [[], ["--tree"], ["--by", "line"]]:
        jsonschema.validate(pping.report(*flags), schema)
    assert pping.last.stdout == "" and "SIMULATED" in pping.last.stderr and "pping report capture" in pping.last.stderr


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_counts_every_launch(pping, mode):
    report = pping.run(WORK, "--mode", mode, env={"PPING_MODE": "trace"})
    assert_exact(report, LAUNCHES, MODES[mode])
    if mode == "sample":
        assert report["kernels"][0]["share"] == pytest.approx(6500 / 8500)
    if mode == "trace":
        assert [report["kernels"][0][field] for field in ("stalls", "warp_states", "lines")] == [None, None, []]


@pytest.mark.parametrize("version", [18, 20, 21, 22, 24, 26, 28, 130101, 130202, 130301, 130401, 130501])
def test_every_release_samples_and_traces(pping, version):
    report = pping.run(WORK, cupti_version=version)
    assert report["environment"]["cupti_version"] == version
    assert_exact(report, LAUNCHES, ["sample", "trace"] if version > 26 else ["sample"])
    if version <= 26:
        assert "12.8 Update 1" in notes(report)
        (pping.folder / "capture").rename(pping.folder / "sampled")
        assert_exact(pping.run(WORK, "--mode", "trace", cupti_version=version), LAUNCHES, ["trace"])


def test_an_unknown_major_release_is_only_traced(pping):
    report = pping.run(WORK, cupti_version=140000)
    assert_exact(report, LAUNCHES, ["trace"])
    assert "Upgrade pping" in notes(report)


def test_copies_and_memsets_are_traced(pping):
    report = pping.run("""
        size, host = gpu.c_size_t(4096), bytes(4096)
        address = gpu.allocate(4096)
        gpu.call("cuMemsetD8_v2", address, 0, size)
        for _ in range(3):
            gpu.call("cuMemcpyHtoD_v2", address, host, size)
    """)
    found = {row["kind"]: (row["count"], row["bytes"]) for row in report["transfers"]}
    assert found == {"host to device": (3, 3 * 4096), "memset": (1, 4096)}


def test_several_processes_gpus_and_threads_feed_one_collector(pping):
    body = f"""
        import subprocess, threading
        if len(sys.argv) == 1:
            children = [subprocess.Popen([sys.executable, __file__, "child"]) for _ in range(2)]
            threads = [threading.Thread(target=saxpy, args=(500,)) for _ in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            assert [child.wait() for child in children] == [0, 0]
        else:
            gpu.start({str(cubin())!r}, device=1).function("reduce")(7)
    """
    report = pping.run(body, device_count=2)
    assert_exact(report, {"saxpy": 2000, "reduce": 14})
    assert [device["index"] for device in report["devices"]] == [0, 1]
    assert sorted(process["devices"] for process in report["processes"]) == [[0], [0, 1], [0, 1]]
    assert_exact(pping.report("--device", "1"), {"reduce": 14})
    assert "no device 2" in pping("report", "capture", "--device", "2", status=2).stderr


def test_a_destroyed_context_is_flushed_and_the_next_is_sampled(pping):
    body = f"""
        saxpy(10)
        gpu.call("cuCtxDestroy_v2", gpu.context)
        gpu.start({str(cubin())!r}).function("reduce")(4)
    """
    assert_exact(pping.run(body), {"saxpy": 10, "reduce": 4})


@pytest.mark.parametrize("faults", [["colliding_cubins"], ["colliding_cubins", "lazy_loading"]])
def test_cubins_that_share_a_name_and_a_weak_hash_stay_apart(pping, faults):
    body = f"""
        other = gpu.Module({str(cubin("basic.sm_80"))!r}).function("saxpy")
        saxpy(10)
        other(3)
    """
    saxpy = kernels(pping.run(body, faults=faults))["saxpy"]
    assert [(row["launches"], row["samples"], row["samples_estimated"]) for row in saxpy["variants"]] == [
        (10, 500, False),
        (3, 150, False),
    ]
    assert {row["module"] for row in saxpy["instructions"]} == {row["module"] for row in saxpy["variants"]}


def test_samples_that_fit_two_cubins_are_given_to_neither(pping):
    body = f"gpu.Module({str(cubin('basic.sm_80'))!r}).function('saxpy')(3)"
    saxpy = kernels(pping.run(body, faults=["colliding_cubins", "hash_callback_ignored"]))["saxpy"]
    assert (saxpy["samples"], saxpy["lines"]) == (150, [])
    assert "matches several" in saxpy["lines_missing"]


def test_a_cubin_without_lines_says_how_to_get_them(pping):
    saxpy = kernels(pping.run(f"gpu.Module({str(cubin('no_lines.sm_90'))!r}).function('saxpy')(3)"))["saxpy"]
    assert (saxpy["samples"], saxpy["lines"], len(saxpy["instructions"])) == (150, [], 2)
    assert "-lineinfo" in saxpy["lines_missing"]


def test_a_capture_stands_alone_and_keeps_only_the_kernels_lines(pping):
    source = pping.folder / "kernel.cu"
    source.write_text(
        '// private remark\nextern "C" __global__ void k(int *p) {\n  p[threadIdx.x] = 7; // \x1b[2J\n}\n'
    )
    ptx = pping.folder / "kernel.ptx"
    ptx.write_text(
        ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 p) { .reg .b64 %a;\n.loc 1 3 3\n"
        'ld.param.u64 %a, [p];\nst.global.u32 [%a], 7;\nret; }\n.file 1 "kernel.cu"\n'
    )
    subprocess.run([nvidia_tool("ptxas"), "-arch=sm_90", "-lineinfo", ptx, "-o", pping.folder / "k.cubin"], check=True)
    report = pping.run("gpu.Module('k.cubin').function('k')()", kernels={"k": {"samples": {"0x40": {"drain": 1}}}})
    for path in (source, pping.folder / "k.cubin"):
        path.unlink()
    (pping.folder / "capture").rename(pping.folder / "moved")
    assert pping.report(capture="moved") == report
    assert report["kernels"][0]["lines"][0]["text"] == "  p[threadIdx.x] = 7; // \x1b[2J"
    shown = pping("report", "moved", "--kernel", "k").stdout
    assert "p[threadIdx.x] = 7" in shown and "\x1b" not in shown


def test_provenance_has_the_settings_and_no_secret(pping):
    secrets = {"HF_TOKEN": "hunter2", "VLLM_API_KEY": "hunter2"}
    command = [*pping.script("saxpy()"), "--api-key", "hunter2", "--max-num-batched-tokens", "8192"]
    report = pping.run(command, "--period", "12", "--hardware-buffer", "64M", "--retain", "1h", env=secrets)
    environment = report["environment"]
    assert environment["command"][2:] == ["--api-key", "<redacted>", "--max-num-batched-tokens", "8192"]
    wanted = {"mode": "auto", "period": 12, "hardware_buffer_bytes": 64 << 20, "retain_seconds": 3600}
    assert environment["settings"].items() >= wanted.items()
    assert (environment["cupti_release"], environment["cuda_driver_version"]) == ("13.0.1", "13.0")
    assert "hunter2" not in json.dumps(report)
    assert (pping.folder / "capture").stat().st_mode & 0o077 == 0


def test_new_stall_reasons_and_subroutines_keep_their_samples(pping):
    listing = json.loads(pping("cubin", cubin(), "--json").stdout)["functions"]
    last = next(function for function in listing if function["name"] == "scale")["instructions"][-1]["pc"]
    report = pping.run("scale(2)", kernels={"scale": {"samples": {hex(last): {"brand_new": 7}}}})
    assert [(row["pc"], row["stalls"]) for row in report["kernels"][0]["instructions"]] == [(last, {"brand_new": 14})]


def test_the_library_exports_only_its_entry_points_and_links_no_cuda(pping):
    library = pping("lib-path").stdout.strip()
    assert subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True).split() == [
        "InitializeInjection",
        "InitializeInjectionNvtx2",
        "pping_annotate",
        "pping_describe_object",
        "pping_flush",
        "pping_range_pop",
        "pping_range_push",
        "pping_step_begin",
        "pping_step_end",
    ]
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    assert "NODELETE" in dynamic and "[libcuda" not in dynamic and "[libcupti" not in dynamic


def test_a_program_that_uses_no_gpu_gives_an_empty_report_that_says_so(pping):
    report = pping.run([sys.executable, "-c", "pass"], kernels=KERNELS)
    assert (report["kernels"], report["source"]["modes"], report["totals"]["samples"]) == ([], [], None)
    assert "no process initialized CUDA" in notes(report)


@pytest.mark.parametrize("columns", [60, 80, 200])
def test_every_view_fits_the_terminal(pping, columns):
    pping.run(WORK, sass=True)
    for view in [[], ["--kernel", "saxpy"], ["--by", "line"], ["--by", "shape"], ["--tree"]]:
        shown = pping("report", "capture", *view, env={"COLUMNS": str(columns)}).stdout
        assert "saxpy" in shown or "basic.cu" in shown or "grid 1" in shown
        assert max(map(len, shown.splitlines())) <= columns, shown
