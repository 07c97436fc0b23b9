"""What a GPU user would pick instead: torch.compile, flash-kmeans and NVIDIA's own libraries."""

import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import cupy as cp
import numpy as np
import torch
from cupyx.scipy import sparse


def peer(function):
    def prepare(**inputs):
        on_device = {name: torch.from_numpy(v).cuda() if isinstance(v, np.ndarray) else v for name, v in inputs.items()}
        return synchronised(partial(function, **on_device))

    return prepare


def synchronised(function):
    def run():
        result = function()
        torch.cuda.synchronize()
        return result

    return run


fused = partial(torch.compile, dynamic=False)


@fused
def kmeans_step(points, c, direct):
    score = ((points[:, None] - c) ** 2).sum(2) if direct else (c * c).sum(1) / 2 - points @ c.T
    member = (score.argmin(1)[:, None] == torch.arange(len(c), device=c.device)).float()
    counts = member.sum(0)[:, None]
    return torch.where(counts > 0, member.T @ points / counts, c)


def kmeans(points, start, steps, direct):
    for _ in range(steps):
        start = kmeans_step(points, start, direct)
    return dict(centers=start)


def flash_kmeans(points, start, steps):
    """Multiplies in TF32, so it may be less exact than the others."""
    from flash_kmeans import batch_kmeans_Euclid  # not every GPU machine has it

    return dict(centers=batch_kmeans_Euclid(points[None], len(start), steps, init_centroids=start[None])[1][0])


@fused
def gda(x, y):
    member = torch.stack([y == 0, y == 1]).float()
    means = member @ x / member.sum(1)[:, None]
    r = x - means[y]
    return dict(means=means, sigma=r.T @ r / len(x))


@fused
def logreg_step(x, y, w):
    return w - ((torch.sigmoid((x * w).sum(1)) - y)[:, None] * x).sum(0) / len(x)


def logreg(x, y, steps):
    w = torch.zeros_like(x[0])
    for _ in range(steps):
        w = logreg_step(x, y, w)
    return dict(w=w)


@fused
def gmm_step(x, means, variances, weights):
    bias = weights.log() - 0.5 * variances.log().sum(1)
    resp = torch.softmax(bias - 0.5 * ((x[:, None] - means) ** 2 * (1 / variances)).sum(2), 1)
    mass = resp.sum(0)[:, None]
    means = resp.T @ x / mass
    return means, resp.T @ (x * x) / mass - means**2 + 1e-3, mass[:, 0] / len(x)


def gmm(x, start, steps):
    state = start, torch.ones_like(start), torch.ones_like(start[:, 0]) / len(start)
    for _ in range(steps):
        state = gmm_step(x, *state)
    return dict(means=state[0], variances=state[1])


@fused
def black_scholes(spot, strike, years):
    def cdf(z):
        return 0.5 * (1 + torch.erf(z * 0.5**0.5))

    spread = 0.3 * years.sqrt()
    d1 = ((spot / strike).log() + 0.065 * years) / spread
    return dict(call=spot * cdf(d1) - strike * (-0.02 * years).exp() * cdf(d1 - spread))


@fused
def jacobi_step(g, out):
    out[1:-1, 1:-1] = 0.25 * (g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:])


def jacobi(start, steps):
    g, new = start.clone(), start.clone()
    for _ in range(steps):
        jacobi_step(g, new)
        g, new = new, g
    return dict(grid=g)


def cusparse_pagerank(offsets, sources, out_degree, steps):
    n, degree = len(out_degree), cp.asarray(out_degree)
    links = sparse.csr_matrix(
        (cp.ones(len(sources), cp.float32), cp.asarray(sources), cp.asarray(offsets, cp.int32)), (n, n)
    )
    links.sum_duplicates()

    def run():
        rank = cp.full(n, 1 / n, cp.float32)
        for _ in range(steps):
            rank = 0.15 / n + 0.85 * (links @ (rank / degree))
        return dict(rank=rank)

    return synchronised(run)


def cupy_mandelbrot(res, ims, limit):
    """The loop is hand-written CUDA, which is how a CuPy user writes divergent code."""
    escape = cp.ElementwiseKernel(
        "float32 re, float32 im, int32 limit",
        "int32 steps",
        """float x = re, y = im; int s = 0;
        for (; s < limit && x * x + y * y <= 4.f; s++) { float t = x * x - y * y + re; y = 2.f * x * y + im; x = t; }
        steps = s;""",
    )
    re, im = cp.asarray(res), cp.asarray(ims)[:, None]
    return synchronised(lambda: dict(steps=escape(re, im, limit)))


def cub_segmented(values, offsets):
    """CUB's DeviceSegmentedReduce with the same operator, built from cub_segmented.cu."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("cub_segmented.cu")
        subprocess.run(
            ["nvcc", "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC", source, "-o", f"{folder}/s.so"], check=True
        )
        library = ctypes.CDLL(f"{folder}/s.so")
    values, offsets = cp.asarray(values), cp.asarray(offsets)
    spans, scratch = cp.empty((len(offsets) - 1, 2), cp.int32), cp.empty(1 << 26, cp.uint8)

    def run():
        pointers = (ctypes.c_void_p(a.data.ptr) for a in (values, offsets, spans, scratch))
        if status := library.spans(*pointers, ctypes.c_size_t(scratch.size), len(spans)):
            raise RuntimeError(f"CUDA error {status}")
        return dict(lo=spans[:, 0], hi=spans[:, 1])

    return synchronised(run)


def thrust_sort(keys):
    keys = cp.asarray(keys)
    return synchronised(lambda: dict(sorted=cp.sort(keys)))


KMEANS = {
    "torch direct": peer(partial(kmeans, direct=True)),
    "torch dot": peer(partial(kmeans, direct=False)),
    "flash-kmeans": peer(flash_kmeans),
}
PEERS = {
    "kmeans_rgb": KMEANS,
    "kmeans_mid": KMEANS,
    "kmeans_wide": {name: KMEANS[name] for name in ("torch dot", "flash-kmeans")},
    "gda": {"torch": peer(gda)},
    "logreg": {"torch": peer(logreg)},
    "gmm": {"torch": peer(gmm)},
    "pagerank": {"cuSPARSE": cusparse_pagerank},
    "segmented": {"CUB": cub_segmented},
    "sort": {"Thrust": thrust_sort},
    "black_scholes": {"torch": peer(black_scholes)},
    "mandelbrot": {"cupy": cupy_mandelbrot},
    "jacobi": {"torch": peer(jacobi)},
}
