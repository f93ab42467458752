import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import monitor
from simulator import encoding, people
from tests import oracle
from tests.doors import totals_of

SPEC = {
    "name": 'a "quoted" name',
    "arms": ["A", "B", "C"],
    "weights": [2, 1, 1],
    "window": "60m",
    "max_impressions": 3,
    "multiple_arms": "exclude",
    "covariates": ["prior_gifts", "country", "anything"],
    "after_decision": "continue",
}


def simulated(path, **options):
    monitor.simulate(SPEC, to=path, **{"rate": 0.2, "users": 3000, **options})
    return path


def events_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_rate_and_lifts_are_the_true_ones_by_the_counting_rules(tmp_path):
    log = simulated(tmp_path / "log", users=200_000, lift=[0.1, -0.5], impressions=4)
    result = monitor.replay(SPEC, log, complete=True)
    for arm, share, rate in zip(result.arms, (0.5, 0.25, 0.25), (0.2, 0.22, 0.1), strict=True):
        assert arm.users == pytest.approx(200_000 * share, abs=800)
        assert arm.conversions / arm.users == pytest.approx(
            rate, abs=3.5 * (rate / arm.users) ** 0.5
        )
    assert result.counts.unattributed_donations > 1000
    assert all(e.variance_reduction > 0.1 for e in result.estimates if e.estimator == "ols_int")


def test_every_user_gives_in_time_at_a_rate_of_one(tmp_path):
    users, _ = oracle.count(SPEC, events_of(simulated(tmp_path / "log", rate=1, impressions=6)))
    amounts = np.array([float(user.amount) for user in users])
    assert sum(user.gave for user in users) == 3000
    assert amounts.mean() > 1.2 * np.median(amounts)
    assert users[-1].first + timedelta(hours=1) < datetime.now(UTC)


def test_messy_traffic_stays_within_lateness_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(people, "BLOCK", 100)
    events = events_of(simulated(tmp_path / "log", resent=0.1, out_of_order=0.3))
    stamps = np.array([oracle.time_of(event).timestamp() for event in events])
    users, counts = oracle.count(SPEC, events)
    assert 500 < (np.maximum.accumulate(stamps) - stamps).max() <= 600
    assert len(users) == 3000
    assert counts["duplicates"] / len(events) == pytest.approx(1 / 11, abs=0.01)


def test_a_seed_fixes_the_traffic_in_every_format(tmp_path):
    def made(name, seed=1):
        return simulated(tmp_path / name, seed=seed, start="2026-01-01")

    assert made("a").read_bytes() == made("b").read_bytes() != made("c", seed=2).read_bytes()
    expected = monitor.replay(SPEC, tmp_path / "a")
    for name in ("log.csv", "log.tsv", "log.parquet", "log.jsonl.zst"):
        assert monitor.replay(SPEC, made(name)) == expected


def test_live_traffic_is_never_ahead_of_the_wall_clock(tmp_path):
    began = datetime.now(UTC)
    brief = {**SPEC, "window": "200ms"}
    monitor.simulate(brief, to=tmp_path / "log", rate=0.2, users=50, live=True, duration="500ms")
    stamps = list(map(oracle.time_of, events_of(tmp_path / "log")))
    assert began <= min(stamps) and max(stamps) <= datetime.now(UTC)


def from_table(tmp_path, **columns):
    table = {"Group": ["A", "A", "A", "B"], "Gave": ["yes", "Yes", None, "0"], "Sum": [5, 5, 0, 0]}
    options = {"arm": "group", "converted": "gave", "amount": "sum", "to": tmp_path / "log"}
    return monitor.simulate(
        {**SPEC, "covariates": []}, table=pd.DataFrame(table | columns), **options
    )


def test_equal_rows_of_a_table_are_different_users(tmp_path):
    assert from_table(tmp_path).notes == ("1 empty cells of gave were counted as no gift.",)
    result = monitor.replay(SPEC, tmp_path / "log", complete=True)
    assert totals_of(result) == [(3, 2, 10), (1, 0, 0), (0, 0, 0)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"Group": list("AAAD")}, 'no arm "D"'),
        ({"Gave": [1, 1, 2, 0]}, 'gave holds "2"'),
        ({"Sum": [5, -5, 0, 0]}, 'sum holds "-5"'),
        ({"Sum": [5, 5, 0, 9]}, "did not convert"),
    ],
)
def test_a_table_that_cannot_be_traffic_is_refused_by_name(tmp_path, columns, cause):
    with pytest.raises(monitor.MonitorError, match=cause):
        from_table(tmp_path, **columns)


def test_any_text_and_any_missing_field_come_out_as_the_json_they_were():
    texts = ['q"uote', "back\\slash", "line\nbreak", "\0\x1f\x7f", "é✓\u2028", "", None, "plain"]
    events = [
        {"type": "donation", "user_id": user, "currency": currency, "amount": amount}
        for user in texts
        for currency in texts
        for amount in (None, 5.0, 0.1 + 0.2, 1e12, 1e-7)
    ]
    table = pa.Table.from_pylist(events).append_column("stamped", [[1] * len(events)])
    for rows in (slice(None), slice(200, 202), slice(-3, None)):
        found = map(json.loads, encoding.json_lines(table[rows]).to_pylist())
        assert list(found) == [
            {key: value for key, value in event.items() if value is not None}
            | {"timestamp": "1970-01-01T00:00:00.000001Z"}
            for event in events[rows]
        ]
