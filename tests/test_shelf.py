"""The arrays beneath counting, against plain Python."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from monitor.counting import shelf
from monitor.counting.rows import Ints, Rows, Texts, order, repeats


@dataclass(frozen=True)
class Numbered(Rows):
    number: Ints
    text: Texts


def listed(rows):
    assert rows.person.tolist() == sorted(rows.person.tolist())
    assert rows.text.to_pylist() == list(map(str, rows.number))
    return sorted(zip(rows.person.tolist(), rows.number.tolist(), strict=True))


@pytest.mark.parametrize("dtype", [np.uint64, np.int64])
@pytest.mark.parametrize("size", [0, 1, 2, 1024, 5000])
def test_order_is_stable_even_for_values_that_differ_only_in_their_last_bits(dtype, size):
    random, limits = np.random.default_rng(size), np.iinfo(dtype)
    far_apart = random.choice(np.array([limits.min, 7, limits.max - 9], dtype), size)
    values = far_apart + random.integers(0, 9, size, dtype)
    assert order(values).tolist() == sorted(range(size), key=values.tolist().__getitem__)


def test_rows_are_no_repeats_just_because_their_paired_hashes_collide():
    person = np.array([1, 0, 1, 1], np.uint64)
    key = np.array([0, 0x9E3779B97F4A7C15, 0, 0], np.uint64)
    copies, originals = repeats(person, key, np.array([5, 0, 3, 4]))
    assert (sorted(copies), list(originals)) == ([0, 3], [2, 2])


@pytest.mark.parametrize("seed", range(5))
def test_a_shelf_holds_what_a_list_would(seed, monkeypatch):
    monkeypatch.setattr(shelf, "MERGE_ROWS", 150)
    monkeypatch.setattr(shelf, "SHARE_ROWS", 40)
    random = np.random.default_rng(seed)
    everyone = np.append(random.integers(0, 2**64, 60, np.uint64), np.uint64([0, 2**64 - 1]))
    kept, expected = shelf.Shelf(Numbered), []
    for step in range(80):
        numbers = 100 * step + np.arange(random.integers(40))
        texts = pa.array(map(str, numbers), pa.string())
        rows = Numbered(random.choice(everyone, len(numbers)), numbers, texts).by_person()
        kept.add(rows)
        gone, wanted = (np.unique(random.choice(everyone, random.integers(n))) for n in (9, 90))
        kept.remove(gone)
        expected = sorted(row for row in expected + listed(rows) if row[0] not in gone.tolist())
        if kept.spillable_bytes > 3000:
            kept.spill()
            assert not kept.spillable_bytes

        assert len(kept) == len(expected)
        assert listed(kept.find(wanted)) == [row for row in expected if row[0] in wanted.tolist()]
        odd = kept.where(lambda rows: rows.number % 2 == 1)
        assert listed(odd) == [row for row in expected if row[1] % 2]
        shares = list(kept.shares())
        assert [row for share in shares for row in listed(share)] == expected
        assert sum(len(share.people()) for share in shares) == len(dict(expected))


def test_a_shelf_that_cannot_spill_says_where_and_loses_nothing(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(shelf.tempfile, "tempdir", str(tmp_path / "gone"))
    kept = shelf.Shelf(Rows)
    kept.add(Rows(np.uint64([3, 4])))
    kept.spill()
    assert str(tmp_path / "gone") in caplog.text
    assert not kept.spillable_bytes  # or a worker would try again at once, for ever
    assert kept.find(np.uint64([4])).person.tolist() == [4]
