import json
from random import Random
from unittest.mock import ANY

import numpy as np
import pytest

from monitor import duck, times
from monitor.events import lines
from monitor.events.decode import FEW_BYTES, Decoder
from monitor.experiment import Mapping
from tests import logs
from tests.logs import gave, refunded, shown

TEN = times.micros(logs.START) + 10 * times.HOUR


def decode(records, **mapping):
    with duck.connect(1) as connection:
        array, _ = lines.from_messages([logs.encoded(record) for record in records])
        decoder = Decoder(connection, Mapping(**mapping))
        return decoder.records(array, np.full(len(array), TEN), str)


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-12-01T10:00:00Z",
        "2026-12-01t10:00:00z",
        "2026-12-01T10:00:00.000000000Z",
        "2026-12-01 10:00",
        "2026-12-01 10:00:00 UTC",
        "2026-12-01T02:00:00-08:00",
        "2026-12-01 15:30:00 +0530",
        "2026/12/1 10:00:00",
        TEN // 10**6,
        TEN / 10**6,
        str(TEN // 1000),
        TEN / 1000,
        TEN,
        TEN * 1000,
    ],
)
def test_spellings_of_one_instant(timestamp):
    assert decode([gave("u", 0, timestamp=timestamp)]).events["stamped"].to_pylist() == [TEN]


def test_a_mapping_gives_the_zone_and_format_of_local_times():
    stamps = ["01.12.2026 04:00", "2026-12-01T04:00:00", "2026-12-01T10:00:00Z", TEN // 1000]
    records = [gave("u", 0, timestamp=stamp) for stamp in stamps]
    batch = decode(records, timezone="America/Chicago", date_format="%d.%m.%Y %H:%M")
    assert batch.events["stamped"].to_pylist() == [TEN] * 4


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b'{"type": "donation", "user', "not JSON"),
        (b'{"type": "donation", "user_id": "\xe9"}', "not UTF-8"),
        (b"[1, 2]", "not a JSON object"),
        pytest.param(gave("u", 0, note="x" * 2**20), "larger than 1 MiB", id="huge"),
        pytest.param(b'{"a":' * 257 + b"1" + b"}" * 257, "nested over 256 deep", id="deep"),
        pytest.param(
            shown("u", "A", 0, covariates=dict.fromkeys(range(1001), 1)),
            "over 1000 covariates",
            id="wide",
        ),
        (gave(True, 0), "user_id is true or false"),
        (gave("", 0), "user_id is missing"),
        (gave(["u"], 0), "a list or an object"),
        pytest.param(gave("u" * 1025, 0), "longer than 1024 bytes", id="long id"),
        (gave("u", 0, timestamp=None), "timestamp is missing"),
        (gave("u", 0, timestamp="2026-12-01"), "a date without a time"),
        (gave("u", 0, timestamp=20261201), "not ISO 8601"),
        (gave("u", 0, timestamp="01-12-26 10:00:00"), "not ISO 8601"),
        (gave("u", 0, timestamp="2026-12-01 10:00:00 PM"), "not ISO 8601"),
        (gave("u", 0, timestamp="0001-01-01T00:00:00Z"), "not ISO 8601"),
        (gave("u", 0, timestamp="9999-01-01T00:00:00Z"), "10 minutes after"),
        (gave("u", 0, timestamp=1e300), "not ISO 8601"),
        (gave("u", 0, "12,50"), "not a number"),
        (gave("u", 0, float("nan")), "not a number"),
        (gave("u", 0, -5), "negative"),
        (gave("u", 0, 1e300), "over a trillion"),
        (shown("u", None, 0), "arm is missing"),
        (shown("u", "A", 0, experiment=None), "experiment is missing"),
        (shown("u", "A", 0, covariates=[1]), "not an object"),
        (refunded("u", 0, None), "refund_of is missing"),
    ],
)
def test_a_bad_record_is_rejected_with_its_reason_and_its_bytes(record, reason):
    batch = decode([gave("before", 0), record, gave("{after}", 0, None)])
    (rejection,) = batch.rejections()
    assert reason in rejection.reason
    assert (rejection.origin, rejection.record) == ("1", logs.encoded(record))
    assert batch.events["user_id"].to_pylist() == ["before", ANY, "{after}"]


def test_ids_keep_every_digit():
    batch = decode([gave("007", 0), gave(12345678901234567890123, 0), gave("é'\"\\", 0)])
    assert batch.events["user_id"].to_pylist() == ["007", "12345678901234567890123", "é'\"\\"]


def test_a_mapping_takes_the_first_path_that_is_present_and_treats_names_as_text():
    records = [gave(None, 0, a={"b": 1}, c=2), gave(None, 0, c=2), gave(None, 0, **{"it's/~{": 3})]
    batch = decode(records, user_id=["a.b", "c", "it's/~{"])
    assert batch.events["user_id"].to_pylist() == ["1", "2", "3"]


@pytest.mark.parametrize("seed", range(5))
def test_damaged_records_never_raise_and_are_never_lost(seed):
    random = Random(seed)
    odd = [
        None,
        True,
        -1,
        1e308,
        10**30,
        "",
        "\0",
        "{",
        "[",
        "inf",
        "1e400",
        [[]],
        {"a": {}},
        "\ud800",
    ]
    records = []
    for event in logs.messy(random, users=400, minutes=300):
        text = bytearray(
            json.dumps(event | {random.choice(list(event)): random.choice(odd)}).encode()
        )
        if random.random() < 0.3:
            text[random.randrange(1, len(text))] = random.choice([0, 34, 44, 92, 123, 200, 255])
        records.append(bytes(text[: random.choice([None, None, random.randrange(1, len(text))])]))
    batch = decode(records)
    assert 0 < batch.accepted < len(records)
    assert batch.accepted + batch.ignored + len(batch.rejections()) == len(records)


def test_large_batches_decode_as_small_ones_do_before_and_after_damage():
    whole = [shown("it's", "A", 1), gave("é", 2), b"[1]", {"type": "impression", "user_id": [1]}]
    damaged = [*whole, b'{"type": "donation"', b'{"a": "\x1e"}', b'{"a": "\0"}', b"\xff"]
    with duck.connect(2) as connection:
        decoder = Decoder(connection, Mapping())

        def decoded(records):
            array, _ = lines.from_messages([logs.encoded(record) for record in records])
            return decoder.records(array, np.full(len(array), TEN), str).events.to_pylist()

        for records in (whole, whole[::-1], damaged, whole):
            copies = FEW_BYTES // sum(len(logs.encoded(record)) for record in records) + 1000
            assert decoded(records * copies) == decoded(records) * copies


def test_covariates_that_are_not_kept_are_still_checked():
    given = [{"age": 1}, [1], dict.fromkeys(map(str, range(1001)), 1)]
    records = [shown("u", "A", 1, covariates=each) for each in given]
    array, _ = lines.from_messages([logs.encoded(record) for record in records])
    with duck.connect(1) as connection:
        decoder = Decoder(connection, Mapping(), keep_covariates=False)
        events = decoder.records(array, np.full(len(array), TEN), str).events
    assert events["covariates"].null_count == len(records)
    assert events["reason"].null_count == 1
    assert events.drop_columns("covariates") == decode(records).events.drop_columns("covariates")
