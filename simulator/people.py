"""Users in order of arrival, a block at a time: made up, or drawn from a table."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from simulator.campaign import Campaign

BLOCK = 50_000
DEFAULT_COVARIATES = ("prior_gifts", "last_gift", "country")

# How much of the wish to give is a lasting generosity, which the covariates reflect.
_GENEROUS = 0.7
# Those who give too late to count, for each one who gives in time.
_TOO_LATE = 0.05
_LEVELS = {"country": ("US", "GB", "DE", "NL", "SE"), "device": ("phone", "tablet", "desktop")}


def invented(
    campaign: Campaign, rates: Sequence[float], users: int, random: np.random.Generator
) -> Iterator[pa.Table]:
    """Users of whom exactly the share `rates[arm]` converts, in expectation."""
    for done in range(0, users, BLOCK):
        size = min(BLOCK, users - done)
        arm = random.choice(len(campaign.arms), size, p=campaign.split)
        rate = np.asarray(rates)[arm]
        generosity = random.standard_normal(size)
        # The wish is standard normal whatever the covariates, so the rate is met exactly.
        converted = _blend(generosity, _GENEROUS, random) > ndtri(1 - np.asarray(rates))[arm]
        gift = np.exp(2.6 + 0.8 * _blend(generosity, 0.4, random))
        yield pa.table(
            {
                "arm": np.take(campaign.arms, arm),
                "converted": converted,
                "too_late": ~converted & (random.random(size) < _TOO_LATE * rate),
                "amount": np.maximum(gift, 1).round(2),
                "currency": pa.nulls(size, pa.string()),
                "covariates": _covariates(campaign.covariates, generosity, random),
            }
        )


def shuffled(table: pa.Table, random: np.random.Generator) -> Iterator[pa.Table]:
    """The rows of a table with the columns arm, converted, amount, currency and covariates."""
    order = random.permutation(len(table))
    for done in range(0, len(table), BLOCK):
        block = table.take(order[done : done + BLOCK])
        yield block.append_column("too_late", pa.repeat(False, len(block)))


def _blend(
    signal: NDArray[np.float64], correlation: float, random: np.random.Generator
) -> NDArray[np.float64]:
    noise = random.standard_normal(len(signal))
    return np.asarray(correlation * signal + np.sqrt(1 - correlation**2) * noise)


def _covariates(
    names: Sequence[str], generosity: NDArray[np.float64], random: np.random.Generator
) -> pa.Array:
    """A JSON object for each user. Any name works, and predicts giving."""
    parts: list[object] = []
    for name in names or DEFAULT_COVARIATES:
        hint = _blend(generosity, 0.8, random)
        if name in _LEVELS:
            levels = pa.array(map(json.dumps, _LEVELS[name]))
            values = levels.take((ndtr(hint) * (len(levels) - 1e-9)).astype(int))
        elif name == "prior_gifts":
            values = pa.array(np.exp(hint).astype(int))
        else:
            values = pa.array(np.exp(2.5 + 0.7 * hint).round(2))
        parts += [f"{',' if parts else '{'}{json.dumps(name)}:", values.cast(pa.string())]
    return pc.binary_join_element_wise(*parts, "}", "")
