"""A Triton matrix product to tune. Usage: matmul.py BLOCK NUM_WARPS"""

import sys

import no_torch
import triton  # type: ignore[import-untyped]
import triton.language as tl  # type: ignore[import-untyped]

SIZE = 1024


@triton.jit  # type: ignore[untyped-decorator]
def matmul(a: tl.tensor, b: tl.tensor, out: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, SIZE, 16):
        inner = start + tl.arange(0, 16)
        left = tl.load(a + rows * SIZE + inner[None, :])
        right = tl.load(b + inner[:, None] * SIZE + columns)
        total = tl.dot(left, right, total)
    tl.store(out + rows * SIZE + columns, total)


def main(block: int, num_warps: int) -> None:
    no_torch.start()
    a, b, out = (no_torch.Tensor(SIZE * SIZE) for _ in range(3))
    for _ in range(2000):
        matmul[(SIZE // block, SIZE // block)](a, b, out, SIZE=SIZE, BLOCK=block, num_warps=num_warps)
    no_torch.synchronize()


if __name__ == "__main__":
    main(block=int(sys.argv[1]), num_warps=int(sys.argv[2]))
