"""Raddle's random_normal, in arithmetic that NumPy, Numba and JAX all accept, so that their answers can be compared."""

import numpy as np

u64 = np.uint64


def normal_draw(xp, seed, i):
    """`xp` is the array module, `seed` is below 2 ** 32, and `i` holds u64."""
    low, half = u64(0xFFFFFFFF), u64(32)
    c0, c1, c2, c3, k0, k1 = i & low, i >> half, u64(1), u64(0), u64(seed), u64(0)
    for _ in range(10):
        p, q = c0 * u64(0xD2511F53), c2 * u64(0xCD9E8D57)
        c0, c1, c2, c3 = (q >> half) ^ c1 ^ k0, q & low, (p >> half) ^ c3 ^ k1, p & low
        k0, k1 = (k0 + u64(0x9E3779B9)) & low, (k1 + u64(0xBB67AE85)) & low
    a, b = ((c0 << half | c1) >> u64(11)) / 2.0**53, ((c2 << half | c3) >> u64(11)) / 2.0**53
    return xp.sqrt(-2 * xp.log(1 - a)) * xp.cos(2 * np.pi * b)
