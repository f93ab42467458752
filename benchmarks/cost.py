"""The expected cost at a look, beside drawing samples and beside gbstats."""

import subprocess

import numpy as np

from benchmarks.measure import PEERS, cpu, table, target
from monitor.rules.posterior import compare

LOOKS = 2000


def sampled(a, b, random):
    draws = random.beta(a[:, None], b[:, None], (len(a), 10_000))
    return (draws.max(axis=0) - draws).mean(axis=1)


def main():
    random = np.random.default_rng()
    a = 1.0 + random.binomial(9000, [0.05, 0.052], (LOOKS, 2))
    b = 9002 - a
    assert np.allclose(compare(a, b).cost[0], sampled(a[0], b[0], random), atol=2e-4)
    single = cpu(lambda: [compare(a[[look]], b[[look]]) for look in range(LOOKS)]) / LOOKS
    batched = cpu(compare, a, b) / LOOKS
    rivals = {
        "10,000 Beta draws an arm": cpu(
            lambda: [sampled(*x, random) for x in zip(a, b, strict=True)]
        )
        / LOOKS,
        "gbstats": float(subprocess.check_output([PEERS, "-m", "benchmarks.peers.with_gbstats"])),
    }
    row = table("Expected cost", "µs a look", "abmon's ratio, one look", "Batched")
    row("abmon", f"{single * 1e6:.0f}; {batched * 1e6:.0f} batched", "", "")
    for name, seconds in rivals.items():
        row(name, f"{seconds * 1e6:,.0f}", f"{seconds / single:.1f}×", f"{seconds / batched:.0f}×")
    beside = "; ".join(rivals)
    target("Expected cost, one look", beside, *(each / single for each in rivals.values()), least=2)
    target("...batched", beside, *(each / batched for each in rivals.values()), least=20)
