"""Just enough of the CUDA driver API, through ctypes, for the tests' engines."""

import contextlib
import ctypes
import sys
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

driver = ctypes.CDLL("libcuda.so.1")
stream = c_void_p()


def call(name, *args):
    status = getattr(driver, name)(*args)
    assert status == 0, f"{name} returned {status}"


def made(name, *args):
    """Calls a function whose first parameter receives a handle."""
    handle = c_void_p()
    call(name, byref(handle), *args)
    return handle


def start(cubin, device=0):
    global context
    call("cuInit", 0)
    context = made("cuCtxCreate_v2", 0, device)
    call("cuStreamCreate", byref(stream), 0)
    return Module(cubin)


def pause():
    print("paused", flush=True)
    sys.stdin.readline()


def synchronize():
    call("cuCtxSynchronize")


def allocate(size):
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address


class Module:
    def __init__(self, cubin):
        with open(cubin, "rb") as file:
            self.handle = made("cuModuleLoadData", file.read())

    def function(self, name):
        return Function(made("cuModuleGetFunction", self.handle, name.encode()))

    def unload(self):
        call("cuModuleUnload", self.handle)


class NodeParams(ctypes.Structure):
    _fields_ = [("function", c_void_p), ("sizes", c_uint * 7), ("unused", c_void_p * 4)]


class Function:
    def __init__(self, handle):
        self.handle = handle

    def __call__(self, times=1, grid=1, entry="cuLaunchKernel"):
        for _ in range(times):
            call(entry, self.handle, grid, 1, 1, 128, 1, 1, 0, stream, None, None)

    def params(self, grid=1):
        return byref(NodeParams(self.handle, (grid, 1, 1, 128, 1, 1, 0)))


class Graph:
    def __init__(self, handle=None):
        self.handle = handle or made("cuGraphCreate", 0)

    def add_kernel(self, function, grid=1):
        return made("cuGraphAddKernelNode_v2", self.handle, None, c_size_t(0), function.params(grid))

    def add_child(self, child):
        return made("cuGraphAddChildGraphNode", self.handle, None, c_size_t(0), child.handle)

    def clone(self):
        return Graph(made("cuGraphClone", self.handle))

    def instantiate(self):
        return Executable(made("cuGraphInstantiateWithFlags", self.handle, c_uint64(0)))

    def destroy(self):
        call("cuGraphDestroy", self.handle)


@contextlib.contextmanager
def capture():
    graph = Graph(c_void_p(1))
    call("cuStreamBeginCapture_v2", stream, 0)
    yield graph
    call("cuStreamEndCapture", stream, byref(graph.handle))


class Executable:
    def __init__(self, handle):
        self.handle = handle

    def __call__(self, times=1, entry="cuGraphLaunch"):
        for _ in range(times):
            call(entry, self.handle, stream)

    def update(self, graph):
        call("cuGraphExecUpdate_v2", self.handle, graph.handle, ctypes.create_string_buffer(24))

    def destroy(self):
        call("cuGraphExecDestroy", self.handle)
