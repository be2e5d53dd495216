"""exp of a large block. NumPy's (without AVX-512) and numexpr's both take eight times as long."""

import numpy as np

from convexml.runtime.jit import Compiled

_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds a float to an integer, which is then in its lowest bits."""


@Compiled
def _exp_in_place(x: np.ndarray) -> None:
    for i in range(len(x)):
        # exp(v) = 2ᵏ exp(r), with |r| ≤ ½ log 2 and log 2 split so that k times its head is exact.
        v = max(x[i], -700.0)
        rounded = v * 1.4426950408889634 + _ROUNDER
        k = rounded - _ROUNDER
        r = v - k * 0.6931471803691238 - k * 1.9082149292705877e-10
        s = r * r
        even = 1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600))
        even = 1 + s * (1 / 2 + s * (1 / 24 + s * (1 / 720 + s * even)))
        odd = 1 / 5040 + s * (1 / 362880 + s * (1 / 39916800))
        odd = 1 + s * (1 / 6 + s * (1 / 120 + s * odd))
        bits = np.float64(even + r * odd).view(np.int64) + (
            np.float64(rounded).view(np.int64) << 52
        )
        x[i] = np.int64(bits).view(np.float64) if v > -700.0 else 0.0


def exp_in_place(block: np.ndarray, compiled: bool) -> None:
    """Overwrite a block whose entries are at most about 0 with their exponentials."""
    if compiled and block.flags.c_contiguous:
        _exp_in_place.fast(block.reshape(-1))
    else:
        np.exp(block, out=block)
