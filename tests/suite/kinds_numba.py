"""The workloads of kinds.py in Numba, in the manner of peers_cpu.py."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from more_numba import BLOCK, chunk, exp32, helper
from more_numba_extra import serial
from numba import float32 as f32
from numba import get_num_threads, prange, uint8, uint32, uint64
from peers_cpu import CHUNKS, kernel, peer

LANES = 32
STRIPS = 16


@serial
def modes_chunk(rows, columns, centres, votes):
    """Compares along the columns, so that a vector holds one byte of many rows."""
    m, d = rows.shape
    differ, least, label = np.empty(m, np.uint8), np.full(m, 255, np.uint8), np.zeros(m, np.uint8)
    for j in range(len(centres)):
        differ[:] = 0
        for t in range(d):
            column, answer = columns[t * m : (t + 1) * m], centres[j, t]
            for i in range(m):
                differ[i] += uint8(column[i] != answer)
        for i in range(m):
            label[i] = uint8(j) if differ[i] < least[i] else label[i]
            least[i] = min(least[i], differ[i])
    for i in range(m):
        tally, row = votes[label[i]], rows[i]
        for t in range(d):
            tally[t, row[t]] += 1


@kernel
def modes(answers, start, levels, rounds):
    (n, d), k = answers.shape, len(start)
    centres, sizes, columns = start.copy(), np.zeros(k, np.int64), np.empty(n * d, np.uint8)
    for c in prange(CHUNKS):
        lo, hi = chunk(c, n)
        rows = answers[lo:hi]
        for t in range(d):
            column = columns[lo * d + t * (hi - lo) :]
            for i in range(hi - lo):
                column[i] = rows[i, t]
    for _ in range(rounds):
        parts = np.zeros((CHUNKS, k, d, levels), np.int32)
        for c in prange(CHUNKS):
            lo, hi = chunk(c, n)
            modes_chunk(answers[lo:hi], columns[lo * d : hi * d], centres, parts[c])
        elect(parts, centres, sizes)
    return centres, sizes


@serial
def elect(parts, centres, sizes):
    votes = parts[0]
    for c in range(1, len(parts)):
        votes += parts[c]
    for j in range(len(centres)):
        sizes[j] = votes[j, 0].sum()
        for t in range(centres.shape[1]):
            centres[j, t] = votes[j, t].argmax()


@serial
def outliers_chunk(x, centre, whiten, cutoff, measure, refit, distance, out):
    """Takes rows a block at a time, transposed. The last column is 1, which gives the count and the sums."""
    d = len(centre)
    columns, z = np.empty((d + 1, BLOCK)), np.empty(BLOCK)
    for first in range(0, len(x), BLOCK):
        rows, far = x[first : first + BLOCK], distance[first : first + BLOCK]
        m = len(rows)
        for i in range(m):
            far[i], columns[d, i] = 0, 1
            for t in range(d):
                columns[t, i] = rows[i, t] - centre[t]
        for s in range(d if measure else 0):
            z[:] = 0
            for t in range(s + 1):
                factor = whiten[s, t]
                for i in range(m):
                    z[i] += factor * columns[t, i]
            for i in range(m):
                far[i] += z[i] * z[i]
        for s in range(d + 1 if refit else 0):
            for i in range(m):
                z[i] = columns[s, i] * (far[i] < cutoff)
            for t in range(s + 1):
                total = 0.0
                for i in range(m):
                    total += z[i] * columns[t, i]
                out[s, t] += total


@kernel
def outliers_pass(x, centre, whiten, cutoff, measure, refit, distance):
    parts = np.zeros((CHUNKS, len(centre) + 1, len(centre) + 1))
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(x))
        outliers_chunk(x[lo:hi], centre, whiten, cutoff, measure, refit, distance[lo:hi], parts[c])
    return parts


def outliers(x, cutoff, rounds):
    d = x.shape[1]
    centre, whiten, distance = np.zeros(d), np.eye(d), np.empty(len(x))
    for step in range(rounds + 1):
        lower = outliers_pass(x, centre, whiten, cutoff, step > 0, True, distance).sum(0)
        moments = (lower + np.tril(lower, -1).T) / lower[d, d]
        centre, covariance = centre + moments[d, :d], moments[:d, :d] - np.outer(moments[d, :d], moments[d, :d])
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    outliers_pass(x, centre, whiten, cutoff, True, False, distance)
    return centre, covariance, distance


@serial
def peak_block(t, y, p, out):
    """Adds to the upper triangle of the products of g, g z, g z z, 1, t and the residual."""
    height, centre, inverse, level, slope = p[0], p[1], f32(1) / p[2], p[3], p[4]
    gg = gu = gv = g1 = gt = gr = uv = u1 = ut = ur = vv = v1 = vt = vr = t1 = r1 = tt = tr = rr = f32(0)
    for i in range(len(t)):
        at = t[i]
        z = (at - centre) * inverse
        g = exp32(max(f32(-0.5) * z * z, f32(-30)))
        u, v, r = g * z, g * z * z, y[i] - height * g - level - slope * at
        gg, gu, gv, g1, gt, gr = gg + g * g, gu + g * u, gv + g * v, g1 + g, gt + g * at, gr + g * r
        uv, u1, ut, ur = uv + u * v, u1 + u, ut + u * at, ur + u * r
        vv, v1, vt, vr = vv + v * v, v1 + v, vt + v * at, vr + v * r
        t1, r1, tt, tr, rr = t1 + at, r1 + r, tt + at * at, tr + at * r, rr + r * r
    sums = gg, gu, gv, g1, gt, gr, gv, uv, u1, ut, ur, vv, v1, vt, vr, f32(len(t)), t1, r1, tt, tr, rr
    for j in range(len(sums)):
        out[j] += sums[j]


@kernel
def peak_sums(t, y, p):
    parts = np.zeros((CHUNKS, 21))
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(t))
        for first in range(lo, hi, 8192):
            last = min(first + 8192, hi)
            peak_block(t[first:last], y[first:last], p, parts[c])
    return parts


def peak(t, y, start, steps):
    p, total = start, np.empty((6, 6))
    for _ in range(steps):
        total[np.triu_indices(6)] = total.T[np.triu_indices(6)] = peak_sums(t, y, p).sum(0)
        scale = np.array([1, p[0] / p[2], p[0] / p[2], 1, 1])
        p = (p + np.linalg.solve(total[:5, :5], total[:5, 5]) / scale).astype(np.float32)
    return p, np.sqrt(peak_sums(t, y, p)[:, 20].sum() / len(t))


@serial
def regimes_chunk(x, y, w, half, prior, out, mass):
    """Takes rows a block at a time, transposed, with y as the last column."""
    k, d = w.shape
    columns, r = np.empty((d + 1, BLOCK), f32), np.empty((k, BLOCK), f32)
    top, total, scaled = np.empty(BLOCK, f32), np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for first in range(0, len(x), BLOCK):
        rows, targets = x[first : first + BLOCK], y[first : first + BLOCK]
        m = len(rows)
        for i in range(m):
            top[i], total[i], columns[d, i] = -1e30, 0, targets[i]
            for t in range(d):
                columns[t, i] = rows[i, t]
        for j in range(k):
            for i in range(m):
                scaled[i] = targets[i]
            for t in range(d):
                factor = w[j, t]
                for i in range(m):
                    scaled[i] -= factor * columns[t, i]
            bias, steep = prior[j], half[j]
            for i in range(m):
                r[j, i] = bias - steep * scaled[i] * scaled[i]
                top[i] = max(top[i], r[j, i])
        for j in range(k):
            for i in range(m):
                r[j, i] = exp32(max(r[j, i] - top[i], f32(-40)))
                total[i] += r[j, i]
        for j in range(k):
            own = f32(0)
            for i in range(m):
                r[j, i] /= total[i]
                own += r[j, i]
            mass[j] += own
            for s in range(d + 1):
                for i in range(m):
                    scaled[i] = r[j, i] * columns[s, i]
                for t in range(s + 1):
                    moment = f32(0)
                    for i in range(m):
                        moment += scaled[i] * columns[t, i]
                    out[j, s, t] += moment


@kernel
def regimes_moments(x, y, w, half, prior):
    k, d = w.shape
    parts, mass = np.zeros((CHUNKS, k, d + 1, d + 1)), np.zeros((CHUNKS, k))
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(x))
        regimes_chunk(x[lo:hi], y[lo:hi], w, half, prior, parts[c], mass[c])
    return parts, mass


def regimes(x, y, start, iters):
    """The noise comes from the same moments as the fit, which saves a pass."""
    k, d = start.shape
    w, noise, share = start, np.ones(k), np.full(k, 1 / k)
    for _ in range(iters):
        terms = (term.astype(np.float32) for term in (w, 0.5 / noise, np.log(share) - 0.5 * np.log(noise)))
        lower, mass = (part.sum(0) for part in regimes_moments(x, y, *terms))
        moments = lower + np.tril(lower, -1).swapaxes(1, 2)
        w = np.linalg.solve(moments[:, :d, :d], moments[:, :d, d:])[..., 0]
        noise, share = (moments[:, d, d] - (w * moments[:, d, :d]).sum(1)) / mass, mass / len(x)
    return w, noise, share


@kernel
def supplier_totals(order, supplier, price, discount, customer, date, buyer, seller, region_of, region, first):
    """Notes each wanted order's nation in a byte, which is 255 for the others."""
    home, parts = np.empty(len(date), np.uint8), np.zeros((CHUNKS, 2, len(region_of)), np.int64)
    local = np.empty_like(buyer)
    for b in prange(len(buyer)):
        local[b] = buyer[b] if region_of[buyer[b]] == region else 255
    for o in prange(len(date)):
        home[o] = local[uint32(customer[o])] | (0 if uint32(date[o] - first) < 365 else 255)
    for c in prange(CHUNKS):
        out, (lo, hi) = parts[c], chunk(c, len(order))
        for i in range(uint64(lo), uint64(hi)):
            nation = seller[uint32(supplier[i])]
            if home[uint32(order[i])] == nation:
                out[0, nation] += np.int64(price[i]) * (100 - discount[i])
                out[1, nation] += 1
    return parts


def suppliers(lines, orders, customer_nation, supplier_nation, region_of, region, first):
    columns = *(lines[f] for f in ("order", "supplier", "price", "discount")), orders["customer"], orders["date"]
    return supplier_totals(*columns, customer_nation, supplier_nation, region_of, region, first).sum(0)


@kernel
def independent_rounds(a, b, rank, early, late):
    """Each chunk keeps its live edges at its front, the end that ranks first in `early`. Racing writes all store 0."""
    n, rounds, left = len(rank), 0, len(rank)
    undecided, wins, chosen = np.ones(n, np.uint8), np.ones(n, np.uint8), np.zeros(n, np.uint8)
    live = np.empty(CHUNKS, np.int64)
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(a))
        live[c] = hi - lo
        for e in range(uint64(lo), uint64(hi)):
            u, v = uint32(a[e]), uint32(b[e])
            swap = (u ^ v) * uint32(rank[u] > rank[v])
            early[e], late[e] = u ^ swap, v ^ swap
    while left:
        for c in prange(CHUNKS):
            seconds = late[chunk(c, len(a))[0] :]
            for e in range(live[c]):
                wins[seconds[e]] = 0
        for c in prange(CHUNKS):
            lo = chunk(c, len(a))[0]
            firsts, seconds = early[lo:], late[lo:]
            for e in range(live[c]):
                if wins[firsts[e]]:
                    undecided[seconds[e]] = 0
        left = 0
        for i in prange(n):
            chosen[i] |= wins[i]
            undecided[i] &= wins[i] ^ 1
            wins[i] = undecided[i]
            left += np.int64(undecided[i])
        for c in prange(CHUNKS):
            lo, m = chunk(c, len(a))[0], 0
            firsts, seconds = early[lo:], late[lo:]
            for e in range(live[c]):
                p, q = firsts[e], seconds[e]
                firsts[uint32(m)], seconds[uint32(m)] = p, q
                m += np.int64(undecided[p] & undecided[q])
            live[c] = m
        rounds += 1
    return chosen, rounds


def independent(edges, rank):
    """NumPy allocates the lists of edges, since it asks for huge pages."""
    return independent_rounds(edges["a"], edges["b"], rank, *np.empty((2, len(edges["a"])), np.uint32))


@helper
def bits(x):
    """Floats that are not negative order as their bits do, and Numba vectorises an integer minimum or maximum."""
    return np.float32(x).view(np.int32)


@kernel
def track_totals(east, north, height, time, offsets):
    n = len(offsets) - 1
    length, climb, fastest = np.empty(n, f32), np.empty(n, f32), np.empty(n, np.int32)
    for s in prange(n):
        lo, hi = offsets[s], offsets[s + 1]
        x, y, z, t, along, up, top = east[lo:hi], north[lo:hi], height[lo:hi], time[lo:hi], f32(0), f32(0), np.int32(0)
        for i in range(len(x) - 1):
            dx, dy = x[i + 1] - x[i], y[i + 1] - y[i]
            leg = math.sqrt(dx * dx + dy * dy)
            along += leg
            up += max(z[i + 1] - z[i], f32(0))
            top = max(top, bits(leg / f32(np.int32(t[i + 1] - t[i]))))
        length[s], climb[s], fastest[s] = along, up, top
    return length, climb, fastest


def tracks(fixes, offsets):
    length, climb, fastest = track_totals(*(fixes[f] for f in ("east", "north", "height", "time")), offsets)
    return length, climb, fastest.view(np.float32)


@kernel
def rank_gaps(by_x, by_y):
    n, rank, squares, distance = len(by_x), np.empty(len(by_x), np.int32), 0.0, 0.0
    for i in prange(n):
        rank[uint64(by_x[i])] = i
    for i in prange(n):
        gap = float(rank[uint64(by_y[i])]) - float(i)
        squares += gap * gap
        distance += abs(gap)
    return 1 - 6 * squares / n / (float(n) ** 2 - 1), distance / n


def spearman(x, y):
    """NumPy's vectorised argsort, on a thread for each sample, since Numba's own is far slower."""
    with ThreadPoolExecutor(2) as pool:
        return rank_gaps(*pool.map(np.argsort, (x, y)))


@helper
def exp64(x):
    """Good to 1e-14 for x < 700. Unlike math.exp, it is vectorised without SVML."""
    x = max(x, -700.0)
    whole = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - whole * 0.6931471805599453
    high = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * high)))))
    return series * np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)


@helper
def cdf64(x):
    """Hart's rational approximation, which is vectorised."""
    a = abs(x)
    above = 33.912866078383 + a * (6.37396220353165 + a * (0.700383064443688 + a * 0.0352624965998911))
    above = 220.206867912376 + a * (221.213596169931 + a * (112.079291497871 + a * above))
    below = 86.7807322029461 + a * (16.064177579207 + a * (1.75566716318264 + a * 0.0883883476483184))
    below = 440.413735824752 + a * (793.826512519948 + a * (637.333633378831 + a * (296.564248779674 + a * below)))
    tail = exp64(-0.5 * a * a) * above / below
    return 1 - tail if x > 0 else tail


@serial
def barrier_chunk(spot, strike, floor, years, vol, rate, price, delta):
    """The logarithms, which are not vectorised, have a loop of their own, and the three spots share them."""
    moneyness, depth, width, present = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK)
    power, mirror, values = np.empty(BLOCK), np.empty(BLOCK), np.empty((3, BLOCK))
    for first in range(0, len(spot), BLOCK):
        s, k, h, t, v = spot[first : first + BLOCK], strike[first:], floor[first:], years[first:], vol[first:]
        for i in range(len(s)):
            moneyness[i], depth[i] = math.log(s[i] / k[i]) + rate * t[i], math.log(h[i] / s[i])
        for i in range(len(s)):
            width[i], present[i] = v[i] * math.sqrt(t[i]), k[i] * exp64(-rate * t[i])
        for i in range(len(s)):
            power[i], mirror[i] = 2 * rate / (v[i] * v[i]) - 1, h[i] * h[i] / s[i]
        for j, scale in enumerate((1.0, 1.01, 0.99)):
            shift, shrink, out = math.log(scale), 1 / scale, values[j]
            for i in range(len(s)):
                inverse, down = 1 / width[i], depth[i] - shift
                d1 = (moneyness[i] + shift) * inverse + 0.5 * width[i]
                e1 = d1 + 2 * down * inverse
                plain = scale * s[i] * cdf64(d1) - present[i] * cdf64(d1 - width[i])
                image = shrink * mirror[i] * cdf64(e1) - present[i] * cdf64(e1 - width[i])
                out[i] = plain - exp64(power[i] * down) * image
        prices, deltas = price[first:], delta[first:]
        for i in range(len(s)):
            prices[i], deltas[i] = values[0, i], (values[1, i] - values[2, i]) / (0.02 * s[i])


@kernel
def barrier_into(spot, strike, floor, years, vol, rate, price, delta):
    for c in prange(CHUNKS):
        lo, hi = chunk(c, len(spot))
        barrier_chunk(spot[lo:hi], strike[lo:], floor[lo:], years[lo:], vol[lo:], rate, price[lo:], delta[lo:])


def barrier(book, rate):
    out = np.empty((2, len(book["spot"])))
    barrier_into(*(book[f] for f in ("spot", "strike", "barrier", "years", "vol")), rate, *out)
    return out


@serial
def chamfer_chunk(a, columns, there, back):
    """One pass over the pairs serves both directions, a tile of the second cloud at a time."""
    for first in range(0, len(back), 2048):
        x, y, z, least = columns[0, first:], columns[1, first:], columns[2, first:], back[first : first + 2048]
        for i in range(len(a)):
            p, q, r, best = a[i, 0], a[i, 1], a[i, 2], there[i]
            for j in range(len(least)):
                dx, dy, dz = x[j] - p, y[j] - q, z[j] - r
                squared = bits(dx * dx + dy * dy + dz * dz)
                best, least[j] = min(best, squared), min(least[j], squared)
            there[i] = best


@kernel
def chamfer_into(a, columns, there, back):
    for c in prange(len(back)):
        lo, hi = c * len(a) // len(back), (c + 1) * len(a) // len(back)
        chamfer_chunk(a[lo:hi], columns, there[lo:hi], back[c])


def chamfer(a, b):
    there, back = np.full(len(a), np.inf, np.float32), np.full((get_num_threads(), len(b)), np.inf, np.float32)
    chamfer_into(a, b.T.copy(), there.view(np.int32), back.view(np.int32))
    there, back = np.sqrt(there), np.sqrt(back.min(0))
    return there.mean() + back.mean(), max(there.max(), back.max())


@serial
def aperture_row(xs, y0, cx, sx, cy, sy, limit, out):
    """Moves a group of particles together until all are lost. A lost one is held outside, so that none overflows."""
    x, px, y, py, turns = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES, np.int64)
    for first in range(0, len(xs), LANES):
        m = min(LANES, len(xs) - first)
        for i in range(m):
            x[i], px[i], y[i], py[i], turns[i] = xs[first + i], 0, y0, 0, 0
        for _ in range(limit):
            alive = False
            for i in range(m):
                u, v = x[i], y[i]
                inside = u * u + v * v <= 1
                pu, pv = px[i] + u * u - v * v, py[i] - 2 * u * v
                x[i], px[i] = (cx * u + sx * pu if inside else 2.0), (cx * pu - sx * u if inside else 0.0)
                y[i], py[i] = (cy * v + sy * pv if inside else 0.0), (cy * pv - sy * v if inside else 0.0)
                turns[i] += inside
                alive |= inside
            if not alive:
                break
        for i in range(m):
            out[first + i] = turns[i]


@kernel
def aperture(xs, ys, tune_x, tune_y, limit):
    """Rows are dealt out in turn, since those near the axis take longest."""
    turns, a, b = np.empty((len(ys), len(xs)), np.int32), 2 * math.pi * tune_x, 2 * math.pi * tune_y
    for c in prange(STRIPS):
        for i in range(np.int64(c), len(ys), STRIPS):
            aperture_row(xs, ys[i], math.cos(a), math.sin(a), math.cos(b), math.sin(b), limit, turns[i])
    return turns


@helper
def magnetic_row(ez, hx, hy, i):
    here, below, across, down = ez[i], ez[i + 1], hx[i], hy[i]
    for j in range(len(here) - 1):
        across[j] -= f32(0.5) * (here[j + 1] - here[j])
        down[j] += f32(0.5) * (below[j] - here[j])


@helper
def electric_row(ez, hx, hy, gain, i):
    here, across, down, above, own = ez[i], hx[i], hy[i], hy[i - 1], gain[i]
    for j in range(len(here) - 2):
        here[j + 1] += own[j + 1] * ((down[j + 1] - above[j + 1]) - (across[j + 1] - across[j]))


@kernel
def maxwell(pulse, permittivity, steps):
    """One sweep updates both fields. Each strip's last magnetic row goes first, since two strips share it."""
    ez, hx, hy, gain = pulse.copy(), np.zeros_like(pulse), np.zeros_like(pulse), f32(0.5) / permittivity
    ends = np.arange(STRIPS + 1) * (len(pulse) - 1) // STRIPS
    for _ in range(steps):
        for s in range(STRIPS):
            magnetic_row(ez, hx, hy, ends[s + 1] - 1)
        for s in prange(STRIPS):
            for i in range(ends[s], ends[s + 1]):
                if i < ends[s + 1] - 1:
                    magnetic_row(ez, hx, hy, i)
                if i > 0:
                    electric_row(ez, hx, hy, gain, i)
    return ez


PEERS = {
    "modes": {"numba": peer(modes, "modes", "sizes")},
    "outliers": {"numba": peer(outliers, "centre", "covariance", "distance")},
    "peak": {"numba": peer(peak, "p", "rms")},
    "regimes": {"numba": peer(regimes, "w", "noise", "share")},
    "suppliers": {"numba": peer(suppliers, "revenue", "rows")},
    "independent": {"numba": peer(independent, "chosen", "rounds")},
    "tracks": {"numba": peer(tracks, "length", "climb", "fastest")},
    "spearman": {"numba": peer(spearman, "rho", "footrule")},
    "barrier": {"numba": peer(barrier, "price", "delta")},
    "chamfer": {"numba": peer(chamfer, "chamfer", "hausdorff")},
    "aperture": {"numba": peer(aperture, "turns")},
    "maxwell": {"numba": peer(maxwell, "ez")},
}
