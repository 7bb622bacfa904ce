"""Through NVIDIA's cuda-bindings: three direct launches, then a captured graph replayed 100 times."""

import sys
from pathlib import Path

from cuda.bindings import driver as cu


def checked(result):
    status, *values = result
    assert status == cu.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


def launch(name):
    function = checked(cu.cuModuleGetFunction(module, name.encode()))
    checked(cu.cuLaunchKernel(function, 4, 1, 1, 256, 1, 1, 0, stream, 0, 0))


checked(cu.cuInit(0))
checked(cu.cuCtxSetCurrent(checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(0))))))
module = checked(cu.cuModuleLoadData(Path(sys.argv[1]).read_bytes()))
stream = checked(cu.cuStreamCreate(0))
for name in ("saxpy", "reduce", "scale"):
    launch(name)

checked(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
for name in ("saxpy", "saxpy", "reduce"):
    launch(name)
executable = checked(cu.cuGraphInstantiate(checked(cu.cuStreamEndCapture(stream)), 0))
for _ in range(100):
    checked(cu.cuGraphLaunch(executable, stream))
checked(cu.cuStreamSynchronize(stream))
