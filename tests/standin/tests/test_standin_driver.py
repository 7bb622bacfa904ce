"""The driver as programs see it: through ctypes, cuda-bindings and Triton."""

import ctypes
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from standin_client import Client, words
from standin_harness import HERE, assemble, missing, run, standin_dir, toolkit


def python(code, tmp_path, profile, **variables):
    (tmp_path / "profile").write_text(json.dumps(profile))
    variables |= {"LD_LIBRARY_PATH": str(standin_dir()), "PPING_SIMULATE": str(tmp_path / "profile")}
    command = [sys.executable, "-B", "-Wignore", "-c", code]
    return subprocess.run(command, cwd=HERE, env=os.environ | variables, capture_output=True, text=True, timeout=300)


def need(package):
    if importlib.util.find_spec(package) is None:
        missing(package)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_function_attributes_default_to_what_ptxas_reports(architecture):
    cubin, report = assemble(architecture)
    found = re.findall(r"function '(\w+)'.*?Used (\d+) registers([^\n]*)", report, re.S)
    expected = {name: [int(used), int(*re.findall(r"(\d+) bytes smem", rest))] for name, used, rest in found}

    def scenario():
        client = Client().start()
        module = client.get("cuModuleLoadData", cubin)
        functions = {name: client.get("cuModuleGetFunction", module, name.encode()) for name in expected}
        size = words(0)
        assert (client.get("cuFuncGetParamInfo", functions["alpha"], 1, ..., size), size[0]) == (8, 8)
        return {name: [client.get("cuFuncGetAttribute", id, at) for id in (4, 1)] for name, at in functions.items()}

    assert len(expected) == 2
    assert run(scenario) == expected


def test_what_is_not_a_cubin_is_refused(tmp_path):
    (tmp_path / "cut").write_bytes(assemble()[0][:1000])

    def scenario():
        client = Client().start()
        images = [(HERE / "kernels.ptx").read_bytes(), b"garbage", b"", Path(sys.executable).read_bytes(), 0]
        codes = [client.status("cuModuleLoadData", words(0), image) for image in images]
        codes += [client.status("cuModuleLoad", words(0), bytes(tmp_path / name)) for name in ("cut", "absent")]
        return [*codes, client.status("cuModuleGetFunction", words(0), client.module, b"gamma")]

    assert run(scenario) == [221, 200, 200, 200, 1, 200, 301, 500]


def test_a_fat_binary_yields_the_cubin_of_the_device(tmp_path):
    command = [toolkit() / "bin/fatbinary", "--64", "--compress=false", f"--create={tmp_path / 'fat'}"]
    for sm in (80, 90):
        (tmp_path / f"{sm}.cubin").write_bytes(assemble(f"sm_{sm}")[0])
        command.append(f"--image3=kind=elf,sm={sm},file={tmp_path}/{sm}.cubin")
    subprocess.run(command, check=True)

    def scenario():
        return Client().start().status("cuModuleLoadFatBinary", words(0), (tmp_path / "fat").read_bytes())

    assert [run(scenario, device={"compute_capability": cc}) for cc in ([8, 6], [9, 0], [12, 0])] == [0, 0, 209]


def test_huge_allocations_cost_nothing():
    def scenario():
        client, size = Client().start(), 70 << 30
        address = client.get("cuMemAlloc_v2", size)
        client.call("cuMemsetD32_v2", address + size - 4, 7, 1)
        client.call("cuMemsetD8_v2", address, 0, size)
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        codes = client.status("cuMemAlloc_v2", words(0), size), client.status("cuMemsetD8_v2", address + 1, 0, size)
        return resident < 1 << 30, client.get("cuMemcpyDtoH_v2", address + size - 8, 8), codes

    assert run(scenario) == (True, 0, (2, 1))


def test_a_primary_context_lives_while_it_is_retained():
    def scenario():
        client, events = Client(), []
        client.subscribe(lambda _, event, __: events.append(event), (3, 1), (3, 2))
        client.call("cuInit", 0)
        handles = {client.get("cuDevicePrimaryCtxRetain", 0) for _ in range(2)}
        codes = [client.status("cuDevicePrimaryCtxRelease_v2", 0) for _ in range(3)]
        handles.add(client.get("cuDevicePrimaryCtxRetain", 0))
        client.call("cuDevicePrimaryCtxReset_v2", 0)
        return len(handles), codes, events

    assert run(scenario) == (1, [0, 0, 201], [1, 2, 1, 2])


def bindings_program():
    client = Client().trace()
    from cuda.bindings import driver as cu

    def ok(result):
        assert result[0] == 0, result
        return result[1] if len(result) == 2 else result[1:]

    ok(cu.cuInit(0))
    device = ok(cu.cuDeviceGet(1))
    assert ok(cu.cuDeviceGetName(64, device)).startswith(b"Made up (simulated)\0")
    assert ok(cu.cuDeviceGetUuid(device)).bytes != ok(cu.cuDeviceGetUuid(0)).bytes
    assert int(ok(cu.cuDeviceGetByPCIBusId(ok(cu.cuDeviceGetPCIBusId(13, device))))) == 1
    for name, value in {
        "MULTIPROCESSOR_COUNT": 10,
        "CLOCK_RATE": 1_500_000,
        "COMPUTE_CAPABILITY_MINOR": 6,
        "MAX_THREADS_PER_MULTIPROCESSOR": 1536,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 101_376,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": 16,
        "L2_CACHE_SIZE": 1024,
    }.items():
        assert (
            ok(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)) == value
        )
    context = ok(cu.cuCtxCreate(None, 0, device))
    stream = ok(cu.cuStreamCreate(0))
    library = ok(cu.cuLibraryLoadData(assemble()[0], [], [], 0, [], [], 0))
    kernel = ok(cu.cuLibraryGetKernel(library, b"alpha"))
    function = ok(cu.cuKernelGetFunction(kernel))
    assert ok(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 256, 30_000)) == 3
    assert ok(cu.cuLibraryGetGlobal(library, b"counter"))[1] == 4

    memory, host = ok(cu.cuMemAlloc(16)), ctypes.create_string_buffer(b"0123456789abcdef", 16)
    ok(cu.cuMemcpyHtoD(memory, host, 16))
    start, end = ok(cu.cuEventCreate(0)), ok(cu.cuEventCreate(0))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    ok(cu.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, 0, 0))
    ok(cu.cuMemsetD2D8Async(memory, 4, ord("-"), 1, 4, stream))
    assert ok(cu.cuStreamGetCaptureInfo(stream))[-1] == 1
    graph = ok(cu.cuStreamEndCapture(stream))
    last = ok(cu.cuGraphGetNodes(graph, 2))[0][1]

    node = cu.CUgraphNodeParams()
    node.type, node.kernel.kern = (
        cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL,
        ok(cu.cuLibraryGetKernel(library, b"beta")),
    )
    for side in ("gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ"):
        setattr(node.kernel, side, 1)
    ok(cu.cuGraphAddNode(graph, [last], None, 1, node))
    copy = cu.CUDA_MEMCPY3D()
    copy.srcMemoryType, copy.srcDevice, copy.srcPitch, copy.srcY = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, memory, 4, 1
    copy.dstMemoryType, copy.dstHost, copy.dstPitch = cu.CUmemorytype.CU_MEMORYTYPE_HOST, ctypes.addressof(host), 2
    copy.WidthInBytes, copy.Height, copy.Depth = 2, 3, 1
    ok(cu.cuGraphAddMemcpyNode(graph, [last], 1, copy, context))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    for _ in range(10):
        ok(cu.cuGraphLaunch(executable, stream))
    assert host.raw == b"-5-9-d6789abcdef"

    ok(cu.cuEventRecord(start, stream))
    ok(cu.cuLaunchKernel(cu.CUfunction(int(kernel)), 1, 1, 1, 32, 1, 1, 0, stream, 0, 0))
    ok(cu.cuEventRecord(end, stream))
    ok(cu.cuEventSynchronize(end))
    assert ok(cu.cuEventElapsedTime(start, end)) == 100_000
    ok(cu.cuGraphExecDestroy(executable))
    ok(cu.cuLibraryUnload(library))
    ok(cu.cuCtxDestroy(context))
    print([kernel.name for kernel in client.flush()].count("beta"), sorted(client.kinds.items()))


@pytest.mark.parametrize("per_thread", ["0", "1"])
def test_cuda_bindings(tmp_path, per_thread):
    need("cuda")
    device = {"name": "Made up", "compute_capability": [8, 6], "sm_count": 10, "sm_clock_hz": 1.5e9, "l2_bytes": 1024}
    profile = {"device": device, "device_count": 2, "kernels": {"alpha": {"duration_ns": 10**11}}}
    code = "import test_standin_driver as tests; tests.bindings_program()"
    done = python(code, tmp_path, profile, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
    assert (done.stderr, done.stdout) == ("", "10 [(1, 11), (2, 10), (10, 21)]\n")


def test_tritons_jit(tmp_path):
    need("triton")
    code = """
import standin_client, triton_program
client = standin_client.Client().trace().start()
triton_program.main()
print([(kernel.name, kernel.end - kernel.start) for kernel in client.flush()])
"""
    variables = {"TRITON_LIBCUDA_PATH": str(standin_dir()), "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    done = python(code, tmp_path, {}, **variables)
    assert (done.stderr, done.stdout) == ("", f"{[('double', 1000)] * 3}\n")


@pytest.mark.parametrize(
    ("faults", "variables", "printed", "violations"),
    [
        ([], {}, ["exit 0 1", "thread 0 1"], 0),
        (["inject_twice", "inject_concurrently"], {}, ["exit 0 1"] * 3 + ["thread 0 1"] * 3, 0),
        (["driver_gone_at_exit"], {}, ["exit 4 0", "thread 0 1"], 0),
        ([], {"CALL_DIRECTLY": "1"}, ["direct 800 0", "exit 0 1", "thread 0 1"], 1),
    ],
)
def test_injection(tmp_path, faults, variables, printed, violations):
    library = tmp_path / "injected.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", HERE / "injected.c", standin_dir() / "libcuda.so.1", "-o", library], check=True
    )
    code = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); assert cuda.cuInit(0) == cuda.cuInit(0) == 0"
    done = python(code, tmp_path, {"faults": faults}, CUDA_INJECTION64_PATH=str(library), **variables)
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, printed)
    assert [line[:24] for line in done.stderr.splitlines()] == ["stand-in violation: 7.22"] * violations
