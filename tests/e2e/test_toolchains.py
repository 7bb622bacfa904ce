"""Programs made with other people's tools (Triton's JIT, cuda-bindings, g++), checked against nvdisasm and gdb."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from harness import PROGRAMS, ROOT, assert_exact, cubin, kernels, nvidia_tool, tool, wait_until
from programs.disassembly import disassemble, opcode

TRITON_ENGINE = PROGRAMS / "triton_engine.py"


def under_run(pping, command, env=None, **profile):
    return pping.run(command, env=env, sass=True, **profile)


def under_collect(pping, command, env=None, **profile):
    """The engine gets only CUDA_INJECTION64_PATH and the stand-in, and finds the collector at its default socket."""
    pping.env["PPING_RUNTIME_DIR"] = str(pping.folder / "runtime")
    collector = pping.start([pping.binary, "collect", "-o", "capture"])
    assert "collecting into" in collector.stderr.readline()
    variables = pping.injection(**profile) | (env or {})
    del variables["PPING_SOCKET"]
    engine = pping.start(command, variables)
    assert (engine.communicate(timeout=120)[1], engine.returncode) == ("", 0)
    # On a busy host, nvdisasm can need more than the five seconds that a signal leaves it.
    wait_until(lambda: (rows := pping.report()["kernels"]) and all(at["sass"] for at in rows[0]["instructions"]), 120)
    pping.complete(collector)
    return pping.report()


def standin(pping):
    return pping("lib-path", "--standin").stdout.strip()


def source_line(text):
    """The file, number and text of the one line of the Triton program that holds `text`."""
    ((number, line),) = [each for each in enumerate(TRITON_ENGINE.read_text().splitlines(), 1) if text in each[1]]
    return str(TRITON_ENGINE), number, line.strip()


def place(row):
    return row["file"], row["line"], row["text"].strip()


@pytest.fixture(scope="module")
def first_compile():
    """Filled by the first test that needs it, since compiling takes seconds."""
    return {}


@pytest.fixture
def triton(pping, first_compile, tmp_path_factory):
    """The Triton program's variables, and nvdisasm's listing of each cubin from a run without the profiler."""
    tool("venv/lib/*/site-packages/triton")
    if not first_compile:
        folder = tmp_path_factory.mktemp("triton")
        env = {"TRITON_LIBCUDA_PATH": standin(pping), "TRITON_CACHE_DIR": str(folder / "cache")}
        env["TRITON_DEFAULT_FP_FUSION"] = "1"  # Triton warns unless it is set.
        alone = pping.env | env | {"LD_LIBRARY_PATH": standin(pping)}
        subprocess.run([sys.executable, TRITON_ENGINE, folder], env=alone, check=True, timeout=300)
        listings = {path.stem: disassemble(nvidia_tool("nvdisasm"), path) for path in folder.glob("*.cubin")}
        first_compile.update(env=env, listings={name: each[name.split(".")[0]] for name, each in listings.items()})
    return first_compile["env"], first_compile["listings"]


def first(listing, prefix):
    return next(pc for pc, instruction in listing.items() if instruction.opcode.startswith(prefix))


@pytest.mark.parametrize("has_plugin", [True, False])
def test_triton_variants_show_their_configuration_and_advice_speaks_of_it(pping, triton, has_plugin):
    # `import torch` would register the plugin.
    plugin = "from pping_cupti.plugins import triton_kernels; triton_kernels.register()" if has_plugin else ""
    program = pping.folder / "configured.py"
    program.write_text(f"{plugin}\nimport triton_engine\n")
    env = triton[0] | {"PYTHONPATH": f"{TRITON_ENGINE.parent}:{ROOT / 'shim'}"}
    report = under_run(pping, [sys.executable, program], env, kernels={"activate": {"duration_ns": 50_000}})
    settings = {variant["launches"]: variant["triton"] for variant in kernels(report)["activate"]["variants"]}
    advice = next(finding["advice"] for finding in report["findings"] if finding["kernel"] == "activate")
    if has_plugin:
        # Triton's defaults are 4 warps and 3 stages.
        defaults = {"num_warps": 4, "num_stages": 3}
        assert settings == {3: defaults | {"constants": {"BLOCK": 128}}, 5: defaults | {"constants": {"BLOCK": 1024}}}
        assert "The kernel mostly runs with BLOCK=1024 num_warps=4 num_stages=3." in advice
        assert "BLOCK=128 num_warps=4 num_stages=3" in pping("report", "capture", "--kernel", "activate").stdout
    else:
        assert settings == dict.fromkeys([3, 5], {"num_warps": 4, "num_stages": None, "constants": None})
        assert "block sizes" in advice and "The kernel mostly runs with num_warps=4." in advice


@pytest.mark.parametrize("profiled", [under_run, under_collect])
def test_a_triton_programs_hot_line(pping, triton, profiled):
    env, listings = triton
    load, shuffle = first(listings["row_sum"], "LDG"), first(listings["row_sum"], "SHFL")
    samples = {hex(load): {"lg_throttle": 70, "selected": 5}, hex(shuffle): {"short_scoreboard": 11}}
    profile = {"row_sum": {"duration_ns": 9_000, "samples": samples}}
    report = profiled(pping, [sys.executable, TRITON_ENGINE], env, kernels=profile)

    kernel = report["kernels"][0]
    assert (kernel["name"], kernel["launches"], kernel["time_ns"]["total"]) == ("row_sum", 20, 20 * 9_000)
    hot, inlined = kernel["lines"]
    assert place(hot) == source_line("tl.load(rows")
    assert (hot["stalls"], hot["inlined_at"]) == ({"lg_throttle": 20 * 70, "selected": 20 * 5}, [])
    assert [(row["pc"], opcode(row["sass"])) for row in kernel["instructions"]] == [
        (pc, listings["row_sum"][pc].opcode) for pc in (load, shuffle)
    ]

    _, file, line = listings["row_sum"][shuffle]
    assert file.endswith("triton/language/standard.py")
    with open(file) as library:
        assert place(inlined) == (file, line, library.readlines()[line - 1].strip())
    assert [(place(row), row["samples"]) for row in inlined["inlined_at"]] == [(source_line("tl.sum("), 20 * 11)]

    (site,) = kernel["call_sites"]
    headline = site["headline"]
    assert (headline["function"], headline["file"], headline["line"]) == ("forward", *source_line("row_sum[")[:2])
    assert report["environment"]["packages"]["triton"] == importlib.metadata.version("triton")


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="Triton 3.9 counts each line of a load's inline PTX as a line of the source",
)
def test_tritons_own_table_has_a_vector_load_on_its_line(triton):
    """A report repeats the cubin's line table, as nvdisasm does, and so it repeats this mistake."""
    listing = triton[1]["activate.1024"]
    assert listing[first(listing, "LDG.E.128")].line == source_line("tl.load(addresses)")[1]


def test_triton_variants_of_one_name_keep_their_own_cubins(pping, triton):
    env, listings = triton
    by_launches = {3: listings["activate.128"], 5: listings["activate.1024"]}
    pc = first(by_launches[3], "STG")
    assert by_launches[3][pc].line != by_launches[5][pc].line, "the offset must mean something else in each cubin"
    profile = {"activate": {"samples": {hex(pc): {"wait": 10}}}}
    kernel = kernels(under_run(pping, [sys.executable, TRITON_ENGINE], env, kernels=profile))["activate"]

    variants = {variant["launches"]: variant for variant in kernel["variants"]}
    instructions = {row["module"]: row for row in kernel["instructions"]}
    assert (len(kernel["variants"]), len(instructions)) == (2, 2)
    for launches, listing in by_launches.items():
        variant = variants[launches]
        assert (variant["samples"], variant["samples_estimated"]) == (10 * launches, False)
        row = instructions[variant["module"]]
        assert (row["pc"], row["samples"]) == (pc, 10 * launches)
        assert (opcode(row["sass"]), row["file"], row["line"]) == listing[pc]


@pytest.mark.parametrize("profiled", [under_run, under_collect])
def test_a_cuda_bindings_graph_gives_exact_totals(pping, profiled):
    tool("venv/lib/*/site-packages/cuda/bindings")
    report = profiled(pping, [sys.executable, PROGRAMS / "bindings_engine.py", cubin()])
    assert_exact(report, {"saxpy": 201, "reduce": 101, "scale": 1})
    launches = Counter()
    for kernel in report["kernels"]:
        for site in kernel["call_sites"]:
            launches[site["via_graph"], site["headline"]["function"]] += site["launches"]
    assert launches == {(True, "launch"): 300, (False, "launch"): 3}


def bare_name(function):
    """Without template arguments, parameters and return type, which gdb and demanglers spell differently."""
    function = function.replace("operator()", "operator_call")
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)( const)?", "", function)) != function:
        function = shorter
    return function.split()[-1]


@pytest.mark.skipif(not (shutil.which("g++") and shutil.which("gdb")), reason="needs g++ and gdb")
def test_optimized_native_frames_equal_gdbs(pping):
    program, headers = pping.folder / "engine", tool("venv/lib/*/site-packages/nvidia/cu13/include")
    build = ["g++", "-O2", "-g", "-fomit-frame-pointer", f"-I{headers}", PROGRAMS / "native_engine.cpp", "-o", program]
    subprocess.run([*build, f"-L{standin(pping)}", "-lcuda"], check=True)
    debug = ["gdb", "-nx", "-batch", "-x", PROGRAMS / "backtrace.gdb", "--args", program, cubin()]
    env = pping.env | {"LD_LIBRARY_PATH": standin(pping)}
    gdb = subprocess.run(debug, env=env, capture_output=True, text=True, timeout=120)
    expected = [line.split("\t")[1:] for line in gdb.stdout.splitlines() if line.startswith("frame\t")]
    expected = [(bare_name(function), os.path.realpath(file), int(line)) for function, file, line in expected]
    assert len(expected) >= 12 and expected[-1][0] == "main", gdb.stdout + gdb.stderr

    (site,) = kernels(pping.run([program, cubin()]))["saxpy"]["call_sites"]
    frames = site["frames"][: len(expected)]
    assert [(bare_name(each["function"]), os.path.realpath(each["file"]), each["line"]) for each in frames] == expected
    assert {frame["kind"] for frame in site["frames"]} == {"native"}
    assert site["frames"][-1]["function"] == "_start"
