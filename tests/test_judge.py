"""The clock, late events and closing, on both databases."""

import time
from random import Random

import pyarrow as pa
import pytest

import monitor
from monitor import times
from monitor.counting import shelf
from monitor.engine import judges, vitals
from monitor.store import reading
from monitor.store.log import KafkaSource
from tests import doors, logs
from tests.doors import assert_same_looks, totals_of
from tests.logs import crowd, gave, shown

SPEC = {**logs.SPEC, "window": "30m", "stopping": {"every": 50}}
CLEAR = {"A": 0.1, "B": 0.6}
EVEN = {"A": 0.2, "B": 0.2}


def settled(result):
    return sum(arm.users for arm in result.arms)


def health(result, check):
    return next(each for each in result.health if each.check == check)


def seconds_from_now(seconds):
    return {"timestamp": times.instant(times.now() + int(seconds * 1e6)).isoformat()}


def test_a_decision_closes_on_exactly_the_users_of_its_look(db, tmp_path):
    events = crowd(400, CLEAR)
    with doors.service(db, SPEC) as service:
        service.feed(events)
        result = service.status()

    assert (result.state, result.decision.winner, result.decision.look) == ("closed", "B", 1)
    assert totals_of(result) == [(50, 5, 25), (50, 30, 150)]
    assert result.verdict.startswith("Stop and ship B")
    assert "300 users who entered later are left out" in result.verdict
    assert result.estimates == monitor.replay(SPEC, logs.write(tmp_path / "log", events)).estimates


def test_under_continue_looks_go_on_and_the_first_decision_stands(db):
    with doors.service(db, {**SPEC, "after_decision": "continue"}) as service:
        service.feed(crowd(200, CLEAR))
        service.restart()
        service.feed(crowd(800, {"A": 0.9, "B": 0.1}, first=200))
        result = service.status()

    assert (result.state, result.decision.winner, result.decision.look) == ("decided", "B", 1)
    assert [look.number for look in result.looks] == list(range(1, 10))
    assert "A leads" in result.verdict


def test_only_accepted_events_that_name_the_experiment_move_its_clock(db):
    with doors.service(db, SPEC) as service:
        service.feed([shown("u", "A", 0)])
        service.feed(
            [
                gave("v", 500),
                shown("v", "A", 500, experiment="other"),
                shown("v", "junk", 500),
                gave("v", 500, "much", experiment="x"),
            ]
        )
        assert settled(service.status()) == 0
        service.feed([gave("v", 41, experiment="x")])
        result = service.status()
    assert settled(result) == 1
    assert (result.counts.events, result.counts.rejected) == (4, 2)


def test_no_event_moves_the_clock_past_its_own_receipt(db):
    received = times.micros(logs.START) + 35 * times.MINUTE
    with doors.service(db, SPEC) as service:
        service.feed([shown("u", "A", 0), shown("v", "B", 45), shown("w", "B", 46)], received)
        result = service.status()
    assert result.clock == times.instant(received)
    assert [(arm.users, arm.pending) for arm in result.arms] == [(0, 1), (0, 1)]
    assert result.counts.rejected_reasons == {
        "timestamp is over 10 minutes after the event was received": 1
    }


def test_the_clock_reads_only_the_part_of_the_log_that_is_complete(db):
    with doors.service(db, SPEC) as service:
        service.log.attach(source := KafkaSource("nowhere", "cluster", ["events"]))
        service.feed([shown("u", "A", 0), shown("v", "B", 100)])
        assert settled(service.status()) == 0
        service.feed([gave("u", 1), shown("w", "B", 500)])
        service.log.mark_complete(KafkaSource("nowhere", "cluster", ["typo"]), 2, times.now())
        service.log.mark_complete(source, 1, times.now())
        result = service.status()
    assert totals_of(result) == [(1, 1, 5), (0, 0, 0)]
    assert result.counts.late == 0


def test_a_late_gift_is_counted_by_the_judge_and_included_at_close(db):
    with doors.service(db, SPEC) as service:
        service.feed(crowd(150, EVEN))
        before = service.status()
        service.feed([gave("u0", 20), shown("u1", "B", 2), shown("u1", "B", 90)])
        after = service.status()
    closed = monitor.close("x", db=db)

    assert totals_of(after) == totals_of(before)
    assert (after.counts.late, closed.counts.late) == (2, 2)
    assert health(after, "late_donations").status == "warning"
    assert closed.looks == before.looks
    assert totals_of(closed) == [(75, 16, 80), (75, 15, 75)]


def test_gifts_uploaded_in_arrears_block_a_winner_even_after_a_restart(db):
    events = crowd(400, CLEAR)
    with doors.service(db, SPEC) as service:
        service.feed([event for event in events if event["type"] == "impression"])
        service.feed([event for event in events if event["type"] == "donation"])
        service.restart()
        service.feed(crowd(200, CLEAR, first=400))
        result = service.status()

    assert (len(result.looks), result.decision) == (5, None)
    assert health(result, "late_donations").status == "blocking"
    # The first donor entered at minute 3, and their gift came with the clock at 399.
    assert result.verdict.startswith("Do not pick") and 'lateness = "7h"' in result.verdict


def test_a_log_sent_twice_is_not_late(db):
    with doors.service(db, SPEC) as service:
        service.feed(crowd(150, EVEN))
        service.feed(crowd(150, EVEN))
        assert health(service.status(), "late_donations").status == "ok"
    counts = monitor.close("x", db=db).counts
    assert (counts.late, counts.duplicates) == (0, 180)


def test_events_from_before_registration_count_in_any_order(db, monkeypatch):
    monkeypatch.setattr(reading, "SPAN_CHUNKS", 1)
    monkeypatch.setattr(judges, "PILE", 1)
    events = crowd(400, CLEAR)
    with doors.service(db) as service:
        service.feed([event for event in events if event["type"] == "impression"])
        service.feed([shown("u0", "A", 1)])
        service.feed([event for event in events if event["type"] == "donation"])
        monitor.create(SPEC, db=db)
        result = service.status()
    assert (result.decision.winner, result.decision.look, result.counts.late) == ("B", 1, 0)


def test_a_judge_that_is_far_behind_takes_the_same_looks(db, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "SPAN_EVENTS", 100)
    monkeypatch.setattr(judges, "PILE", 150)
    monkeypatch.setattr(judges, "BUFFER_ROWS", 50)
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 2000)
    spec = {**SPEC, "after_decision": "continue"}
    events = logs.messy(Random(3), users=600, minutes=900)
    with doors.service(db, spec) as service:
        for start in range(0, len(events), 60):
            service.log.append(service.batch(events[start : start + 60]))
        result = service.status()
    assert_same_looks(result, monitor.replay(spec, logs.write(tmp_path / "log", events)))


def test_a_copy_of_an_impression_from_before_the_start_makes_nobody_pending(db):
    with doors.service(db, {**SPEC, "start": logs.at(5)}) as service:
        service.feed([shown("u", "A", 6, event_id="e"), shown("v", "B", 7)])
        assert [arm.pending for arm in service.status().arms] == [1, 1]
        service.feed([shown("u", "A", 4, event_id="e")])
        assert [arm.pending for arm in service.status().arms] == [0, 1]


def test_a_pending_users_gift_with_no_readable_time_is_counted_as_rejected(db):
    with doors.service(db, SPEC) as service:
        service.feed([shown("u", "A", 0), gave("u", 1, timestamp="soon")])
        assert service.status().counts.rejected_donations == 1


def test_covariates_that_nobody_listed_stay_in_no_judges_memory(sqlite_db, monkeypatch):
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 1)
    spec = {**SPEC, "covariates": ["age"], "stopping": {"every": 50, "adjust": True}}
    bulky = {"covariates": {"age": 1, "notes": "x" * 10_000}}
    with doors.service(sqlite_db, spec) as service:
        before = pa.total_allocated_bytes()
        service.feed([shown(f"u{n}", "AB"[n % 2], 0, **bulky) for n in range(1000)])
        assert sum(arm.pending for arm in service.status().arms) == 1000
        assert pa.total_allocated_bytes() - before < 1_000_000


def test_an_unnamed_gift_counts_in_every_experiment_that_its_user_is_in(db):
    with doors.service(db, SPEC, {**SPEC, "name": "y"}) as service:
        service.feed([shown("u", "A", 0), shown("u", "B", 1, experiment="y"), gave("u", 2)])
        service.feed([gave("u", 3, 7, experiment="y"), gave("stranger", 9999)])
    x, y = (monitor.close(name, db=db) for name in "xy")
    assert totals_of(x) == [(1, 1, 5), (0, 0, 0)]
    assert totals_of(y) == [(0, 0, 0), (1, 1, 12)]
    assert (x.counts.events, y.counts.events) == (2, 3)


def test_of_two_judges_only_one_records_each_look(db, tmp_path):
    spec = {**SPEC, "after_decision": "continue"}
    with doors.service(db, spec) as one, doors.service(db) as other:
        for first in range(0, 600, 100):
            one.log.append(one.batch(crowd(100, CLEAR, first=first)))
            for service in (one, other) if first % 200 else (other, one):
                service.step()
        result = one.status()
    assert_same_looks(result, monitor.replay(spec, logs.write(tmp_path / "log", crowd(600, CLEAR))))


def test_an_experiment_closes_when_its_clock_passes_its_end(db):
    with doors.service(db, {**SPEC, "end": logs.at(59)}) as service:
        service.feed(crowd(100, EVEN))
        assert service.status().state == "running"
        service.feed([shown("late", "A", 100)])
        result = service.status()
    assert (result.state, result.decision.reason, settled(result)) == ("closed", "closed", 60)


def test_the_wall_clock_closes_only_an_experiment_created_before_its_end(db):
    brief = {**SPEC, "window": "100ms", "lateness": "200ms"}
    monitor.list_experiments(db=db)
    live = {**brief, "end": seconds_from_now(1)["timestamp"]}
    past = {**brief, "name": "past", "end": logs.at(5)}
    with doors.service(db, live, past) as service:
        service.feed([shown("u", "A", 0), shown("u", "A", 0, experiment="past")])
        doors.eventually(lambda: service.status().state == "closed")
        assert settled(service.status()) == 1
        assert service.status("past").state == "running"


def test_close_waits_for_the_last_window_and_takes_no_later_user(db):
    with doors.service(db, {**SPEC, "window": "3s"}) as service:
        service.feed([shown("u", "A", 0) | seconds_from_now(0)])
        waiting = monitor.close("x", db=db)
        service.feed([gave("u", 0) | seconds_from_now(0), shown("v", "B", 0) | seconds_from_now(0)])
        doors.eventually(lambda: service.status().state == "closed")
        result = service.status()
    assert waiting.state == "running" and "The last window ends at" in waiting.verdict
    assert totals_of(result) == [(1, 1, 5), (0, 0, 0)]


def test_close_now_leaves_out_the_open_windows(db):
    with doors.service(db, SPEC) as service:
        service.feed(crowd(100, EVEN))
    result = monitor.close("x", now=True, db=db)
    assert (result.state, settled(result), result.counts.left_out_at_close) == ("closed", 59, 41)
    assert monitor.close("x", db=db) == result


def test_an_experiment_with_no_events_closes_with_reasons_and_no_figures(db):
    monitor.create(SPEC, db=db)
    result = monitor.close("x", db=db)
    assert (result.state, result.leader, result.decision.look) == ("closed", None, None)
    assert all(each.effect is None and each.reason for each in result.estimates)


def test_the_verdict_remarks_on_a_clock_that_stands_still(db, monkeypatch):
    with doors.service(db, SPEC) as service:
        service.feed(crowd(10, EVEN))
        assert "abmon close" not in service.status().verdict
    monkeypatch.setattr(times, "now", lambda: time.time_ns() // 1000 + 2 * times.MINUTE)
    assert "abmon close" in monitor.status("x", db=db).verdict


@pytest.mark.parametrize("complete", [False, True])
def test_a_stored_replay_reads_back_and_a_judge_carries_it_on(db, tmp_path, complete):
    events = crowd(300, EVEN)
    log = logs.write(tmp_path / "log", [*reversed(events), b"junk"])
    replayed = monitor.replay(SPEC, log, complete=complete, db=db)
    assert monitor.status("x", db=db).arms == replayed.arms

    with doors.service(db) as service:
        service.feed(crowd(100, EVEN, first=300))
        assert len(service.status().looks) == 3
        assert service.log.totals()["rejected"] == 1
    assert settled(monitor.close("x", db=db)) == (300 if complete else 400)
    with pytest.raises(monitor.MonitorError, match="already registered"):
        monitor.replay(SPEC, log, db=db)
    monitor.delete("x", db=db)
    with pytest.raises(monitor.MonitorError, match="already holds events"):
        monitor.replay(SPEC, log, db=db)


@pytest.mark.parametrize("size", [50, 10_000])
@pytest.mark.parametrize(("damaged", "look"), [(range(60), 3), (range(100, 900), 1)])
def test_unread_gifts_hold_back_the_same_looks_through_every_door(
    db, tmp_path, size, damaged, look
):
    events = crowd(900, {"A": 0.5, "B": 0.9})
    for event in events:
        if event["type"] == "donation" and int(event["user_id"][1:]) in damaged[::2]:
            event["amount"] = "5,00"
    spec = {**SPEC, "after_decision": "continue", "stopping": {"every": 50, "mde": 0.2}}
    replayed = monitor.replay(spec, logs.write(tmp_path / "log", events))
    with doors.service(db, spec) as service:
        for start in range(0, len(events), size):
            service.feed(events[start : start + size])
        result = service.status()

    assert_same_looks(result, replayed)
    assert result.decision.look == look
    assert result.counts.rejected_reasons == {"amount is not a number": len(damaged) // 4}


def test_until_the_close_job_has_run_the_deciding_look_is_shown(db):
    with doors.service(db, SPEC) as service:
        service.feed(crowd(400, CLEAR))
    result = monitor.status("x", db=db)
    assert (result.state, settled(result)) == ("decided", 100)
    assert "pending" not in result.verdict


def test_in_a_service_one_judges_fault_does_not_stop_the_others(sqlite_db, monkeypatch):
    advance = judges.Judge.advance

    def faulty(judge, *arguments):
        assert judge.entry.name != "y"
        advance(judge, *arguments)

    monkeypatch.setattr(judges.Judge, "advance", faulty)
    with doors.service(sqlite_db, {**SPEC, "name": "y"}, SPEC) as service, vitals.watching():
        service.judges.serving = True
        service.feed(crowd(400, CLEAR))
        assert service.status().decision.winner == "B"
        assert list(vitals.current().troubles.values()) == ["the judge of y failed"]


def test_a_horizon_beyond_any_site_still_gives_a_status(tmp_path):
    stopping = {"rule": "z-test", "baseline": 1e-9, "mde": 1e-6, "every": 50}
    log = logs.write(tmp_path / "log", crowd(300, EVEN))
    assert monitor.replay({**SPEC, "stopping": stopping}, log).remaining.users > 10**6
