"""A decode loop with two faults: step 40 stalls for a second, and step 80 never ends."""

import threading
import time

import no_torch
import pping_cupti
import triton  # type: ignore[import-untyped]
import triton.language as tl  # type: ignore[import-untyped]


@triton.jit  # type: ignore[untyped-decorator]
def scale(values: tl.tensor) -> None:
    addresses = values + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(addresses, tl.load(addresses) * 0.5)


def forward(values: no_torch.Tensor) -> None:
    scale[(1024,)](values)
    no_torch.synchronize()


def load_adapter() -> None:
    time.sleep(1)


def wait_for_cache() -> None:
    threading.Event().wait()


def main() -> None:
    no_torch.start()
    values = no_torch.Tensor(1024 * 1024)
    # The first launch compiles the kernel. Reports leave it out, because it comes before the first step.
    forward(values)
    for number in range(1, 81):
        with pping_cupti.step(decode_tokens=8, requests=8):
            if number == 40:
                load_adapter()
            if number == 80:
                wait_for_cache()
            forward(values)


if __name__ == "__main__":
    main()
