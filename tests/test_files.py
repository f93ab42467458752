"""Files as people save them give the result of a clean one, or a message that names the cause."""

import gzip
import json

import pandas as pd
import polars as pl
import pytest

import monitor
from monitor import MonitorError
from monitor.events import documents, files
from tests import logs
from tests.doors import totals_of
from tests.logs import SPEC, crowd

CLEAN = """\
type,user_id,arm,timestamp,amount
impression,007,A,2026-11-25 13:00:00,
impression,7,B,2026-11-25 13:30:00,
donation,007,,2026-11-26 12:59:00,1250.5
donation,7,,2026-11-26 13:31:00,5
"""
TOTALS = [(1, 1, 1250.5), (1, 0, 0)]


def replayed(tmp_path, content, name="log.csv", **mapping):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return monitor.replay({**SPEC, "mapping": mapping}, path, complete=True)


def dated(spelling):
    return CLEAN.replace("2026-11-25", spelling.format(25)).replace(
        "2026-11-26", spelling.format(26)
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1250.5", "1.250,50"),
        CLEAN.replace("1250.5", '"$1,250.50"'),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",\n", "\n"),
        CLEAN.replace("\n", ",\n").replace("amount,", "amount"),
        CLEAN.replace("\n", "\n,,,,\n\n"),
        "Banner test,,,,\nExported today\n\n" + CLEAN,
        CLEAN.replace("type,user_id", "TYPE,User ID").replace("donation", "Donation"),
        dated("{}/11/2026"),
        dated("11/{}/2026"),
        dated("{} Nov 2026"),
    ],
)
def test_a_csv_file_as_saved(tmp_path, content):
    result = replayed(tmp_path, content)
    assert (totals_of(result), result.counts.used) == (TOTALS, 4)


@pytest.mark.parametrize(
    ("content", "cause", "mapping"),
    [
        (
            dated("11/{}/2026").replace("/25", "/05").replace("/26", "/06"),
            "date_format",
            {"date_format": "%m/%d/%Y %H:%M:%S"},
        ),
        (CLEAN.replace("1250.5", '"1,250"'), "decimal", {"decimal": "."}),
        (CLEAN.replace("user_id", "visitor"), 'no column "user_id"', {"user_id": "visitor"}),
        (CLEAN.replace("impression", "view"), 'type "view"', {"impression_types": ["view"]}),
    ],
)
def test_what_is_unclear_is_refused_until_the_mapping_settles_it(tmp_path, content, cause, mapping):
    with pytest.raises(MonitorError, match=cause):
        replayed(tmp_path, content)
    assert [arm.conversions for arm in replayed(tmp_path, content, **mapping).arms] == [1, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"caf\xe9," + CLEAN.encode(), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, content, cause):
    with pytest.raises(MonitorError, match=rf"log\.csv .*{cause}"):
        replayed(tmp_path, content)


def test_a_damaged_csv_row_is_counted_and_the_rest_are_read(tmp_path):
    gift = "donation,7,,2026-11-25 14:00:00"
    result = replayed(tmp_path, f"{CLEAN}{gift},5,50\n{gift}\n,,,,,,,,\n{gift},5,\n{gift},1,2,3\n")
    assert (totals_of(result), result.counts.events, result.counts.rejected) == (TOTALS, 8, 4)


def test_every_form_of_one_log_gives_one_result(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(files, "BLOCK_ROWS", 50)
    events = crowd(100, {"A": 0.2, "B": 0.4})
    text = logs.write(tmp_path / "clean.jsonl", events).read_bytes()
    (tmp_path / "a[1].jsonl.gz").write_bytes(gzip.compress(text))
    (tmp_path / "windows.txt").write_bytes(
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n \r\n").strip()
    )
    (tmp_path / "returns.jsonl").write_bytes(text.replace(b"\n", b"\r"))
    (tmp_path / "array.json").write_text(json.dumps(events, indent=2))
    frame = pd.DataFrame(events).assign(timestamp=lambda frame: pd.to_datetime(frame.timestamp))
    frame.to_parquet(tmp_path / "table.parquet")
    (tmp_path / "packed.parquet.gz").write_bytes(gzip.compress(frame.to_parquet()))
    frame.to_csv(tmp_path / "b[1].csv.gz")
    halves = [logs.write(tmp_path / f"{half}.part", events[half::2]) for half in (0, 1)]
    whole = [path for path in tmp_path.iterdir() if path not in halves]

    expected = monitor.replay(SPEC, tmp_path / "clean.jsonl", complete=True)

    assert totals_of(expected) == [(50, 10, 50), (50, 20, 100)]
    for source in [*whole, halves, frame, pl.from_pandas(frame)]:
        assert monitor.replay(SPEC, source, complete=True) == expected


def test_when_most_donations_are_rejected_no_winner_is_named(tmp_path):
    events = crowd(2000, {"A": 0.1, "B": 0.5})
    for event in [event for event in events if event["type"] == "donation"][:400]:
        event["amount"] = "five"
    result = monitor.replay(SPEC, logs.write(tmp_path / "log", events), complete=True)
    assert result.decision.winner is None
    assert result.verdict.startswith("Do not pick") and "amount is not a number" in result.verdict


def test_a_log_in_someone_elses_format(shared):
    spec = {
        "name": "homepage",
        "arms": ["control", "experiment"],
        "mapping": {
            "user_id": "id",
            "arm": "group",
            "type": "action",
            "impression_types": ["view"],
            "donation_types": ["click"],
        },
    }
    log = shared("data/homepage_actions.csv")
    result = monitor.replay({**spec, "after_decision": "continue"}, log, complete=True)
    assert [(arm.users, arm.conversions) for arm in result.arms] == [(3332, 932), (2996, 928)]


@pytest.mark.parametrize("name", ["x.csv", "x.tsv"])
def test_ids_and_arms_that_look_like_formulas_survive_an_export(sqlite_db, tmp_path, name):
    spec = {**SPEC, "name": "=x", "arms": ["=A", "'=A"], "covariates": ["-age"]}
    users = ["=1", "'=1", "''=1", "'1", "1", "-1", "@1", '="a;b"', "=two\nlines"]
    events = [
        logs.shown(
            user, spec["arms"][place % 2], place, experiment="=x", covariates={"-age": -place}
        )
        for place, user in enumerate(users)
    ] + [logs.gave(user, 20, place) for place, user in enumerate(users[:5])]
    result = monitor.replay(spec, logs.write(tmp_path / "log", events), complete=True, db=sqlite_db)
    assert totals_of(result) == [(5, 3, 6), (4, 2, 4)]

    monitor.export("=x", what="events", out=tmp_path / name, db=sqlite_db)
    assert monitor.replay(spec, tmp_path / name, complete=True) == result
    monitor.export("=x", what="users", out=tmp_path / name, db=sqlite_db)
    analysis = monitor.analyze(tmp_path / name, arm="arm", control="=A", outcome="-age")
    assert [arm.arm for arm in analysis.arms] == spec["arms"]


def test_tables_of_users_and_of_totals_go_through_the_same_reader(tmp_path):
    rows = [{"arm": "AB"[at % 2], "gave": "yes" if at % 3 else "no"} for at in range(40)]
    (tmp_path / "users-1.json").write_text(json.dumps(rows[:10]))
    pd.DataFrame(rows[10:30])[["gave", "arm"]].to_parquet(tmp_path / "users-2.parquet")
    pd.DataFrame(rows[30:]).to_csv(tmp_path / "users-3.csv.gz", index=False)
    found = []
    for table in (pd.DataFrame(rows), tmp_path / "users-*"):
        out = tmp_path / "out.jsonl"
        monitor.simulate(SPEC, table=table, arm="arm", converted="gave", to=out, start="2026-01-01")
        found.append(
            (out.read_text(), monitor.analyze(table, arm="arm", control="A", outcome="gave"))
        )
    assert found[0] == found[1]

    totals = [{"period": "2026-01-01", "arm": arm, "users": 9, "conversions": 1} for arm in "AB"]
    spec = {**SPEC, "mapping": {"timezone": "Asia/Tokyo"}}
    (look,) = monitor.evaluate(spec, counts=logs.write(tmp_path / "totals", totals)).looks
    assert (look.total, look.at.isoformat()) == (18, "2025-12-31T15:00:00+00:00")


def test_a_table_of_users_with_an_unclosed_quote_is_refused_by_its_line(tmp_path):
    (tmp_path / "users.csv").write_text('arm,gave\nA,1\nB,0\nA,"1\nB,1\nA,0\n')
    with pytest.raises(MonitorError, match="line 4 is damaged: the row has an unclosed quote"):
        monitor.analyze(tmp_path / "users.csv", arm="arm", control="A", outcome="gave")


def test_a_count_with_an_exponent_is_read_only_if_it_has_all_its_digits(tmp_path):
    def total(users):
        path = tmp_path / "totals.csv"
        path.write_text(f"period,arm,users,conversions\n1,A,{users},5\n1,B,1000,5\n")
        return monitor.evaluate(SPEC, counts=path).looks[0].total

    assert total("1.277E+03") == total("1.27700e+3") == 2277
    for unsure in ("1.28E+03", "1.2775E+03"):
        with pytest.raises(MonitorError, match="not a whole number"):
            total(unsure)
