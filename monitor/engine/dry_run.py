"""A dry run: how some files are read, without a look or an estimate."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc

from monitor import duck, spelling, times
from monitor.counting.ledger import Ledger
from monitor.counting.recount import Recount
from monitor.events import files, sources, suggestions
from monitor.events.batch import Batch
from monitor.events.decode import Decoder
from monitor.events.sources import Opened
from monitor.events.span import Span
from monitor.experiment import Experiment
from monitor.result import Counts
from monitor.result.checks import Cause, Check, Outcome, Sample
from monitor.result.value import Health, Status
from monitor.rules import health

SHOWN = 5
_SAMPLED = 200
_MAX_NAMES = 100
_MAX_TEXT = 500
_KEYS = ["type", "experiment", "arm", "reason"]


class _Survey:
    """Notes what passes on its way to be counted."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.first: list[Sample] = []
        self.records: dict[str, list[bytes]] = defaultdict(list)
        self.types, self.experiments, self.arms = (Counter[str]() for _ in range(3))
        self.causes: dict[str, Cause] = {}
        self.stamps: list[int] = []
        self.amounts = 0

    def spans(self, decoder: Decoder, parts: Sequence[Opened]) -> Iterator[Span]:
        for part, batch in files.read(decoder, parts, lenient=suggestions.USUAL_TITLES):
            if len(batch.events):
                self._note(sources.name_of(part), batch)
            yield Span.of_file(batch.events)

    def _note(self, name: str, batch: Batch) -> None:
        events = batch.events
        numbered = events.select(_KEYS).append_column("row", [np.arange(len(events))])
        groups = numbered.group_by(_KEYS).aggregate([("row", "min"), ("row", "count")])
        groups = groups.sort_by([("row_count", "descending"), ("row_min", "ascending")])
        opening = [] if name in self.records else range(min(len(events), _SAMPLED))
        rows = sorted({*opening, *groups["row_min"][: 10 * _MAX_NAMES].to_pylist()})
        traces = dict(zip(rows, batch.trace(rows), strict=True))
        if len(self.records[name]) < 10 * _SAMPLED:
            self.records[name] += [record for _, record in traces.values()]
        for row, event in enumerate(events[: min(SHOWN, len(opening))].to_pylist()):
            self.first.append(self._sample(event, *traces[row]))
        for group in groups.to_pylist():
            self._count(group, group["row_count"], traces.get(group["row_min"]))
        read = events.select(["stamped", "amount"]).filter(events["reason"].is_null())
        self.stamps += pc.min_max(read["stamped"]).as_py().values() if len(read) else []
        self.amounts += pc.count(read["amount"]).as_py()

    def _count(self, event: dict[str, Any], records: int, trace: tuple[str, bytes] | None) -> None:
        if event["reason"] is None:
            self.types[event["type"]] += records
            if event["experiment"]:
                self.experiments[event["experiment"]] += records
            if event["arm"] and event["experiment"] == self.experiment.name:
                self.arms[event["arm"]] += records
        outcome, reason = self._fate(event)
        if reason and (cause := self.causes.get(reason)):
            self.causes[reason] = cause.model_copy(update={"records": cause.records + records})
        elif reason and trace:
            self.causes[reason] = Cause(
                outcome=outcome,
                reason=reason,
                records=records,
                origin=trace[0],
                record=_text(trace[1]),
            )

    def _fate(self, event: dict[str, Any]) -> tuple[Outcome, str | None]:
        if event["reason"]:
            return "ignored" if event["type"] == "other" else "rejected", event["reason"]
        if event["experiment"] not in (None, self.experiment.name):
            return "ignored", f"it names the experiment {_quoted(event['experiment'])}"
        if event["arm"] not in (None, *self.experiment.arms):
            return "rejected", f"the experiment has no arm {_quoted(event['arm'])}"
        return "accepted", None

    def _sample(self, event: dict[str, Any], origin: str, record: bytes) -> Sample:
        outcome, reason = self._fate(event)
        shown = {key: event[key] for key in event if key not in ("stamped", "received", "reason")}
        if event["stamped"] is not None:
            shown["timestamp"] = times.instant(event["stamped"]).isoformat()
        if event["covariates"]:
            found = _covariates(event["covariates"])
            shown["covariates"] = {name: found.get(name) for name in self.experiment.traits} or None
        shown = {key: value for key, value in shown.items() if value is not None}
        return Sample(
            origin=origin, record=_text(record), outcome=outcome, reason=reason, event=shown
        )


def check(experiment: Experiment, parts: Sequence[Opened]) -> Check:
    survey = _Survey(experiment)
    with duck.connect() as connection:
        decoder = Decoder(
            connection.cursor(), experiment.mapping, experiment.name, experiment.traits
        )
        ledger = Ledger(whole_input=True, registered_at=0)
        recount = Recount(connection, experiment, survey.spans(decoder, parts), ledger)
        tally = recount.tally(times.NEVER, closed=False)
        absent = _absent_traits(recount) if ledger.impressions else []
    counts, users = tally.counts, [arm.users for arm in tally.arms]
    checks = [
        *_essentials(survey, counts, absent),
        health.sample_ratio(experiment, users, ()),
        *health.data_checks(experiment, tally),
    ]
    seen = {name: suggestions.seen_in(records) for name, records in survey.records.items()}
    worst = health.blocking(checks) or [each for each in checks if each.status != "ok"]
    advice = suggestions.mapping_for(experiment, seen)
    earliest, latest = (pick(survey.stamps, default=None) for pick in (min, max))
    return Check(
        experiment=experiment.name,
        status=worst[0].status if worst else "ok",
        verdict=_verdict(counts, worst, bool(advice)),
        first_records=tuple(survey.first[: 4 * SHOWN]),
        counts=counts,
        types=dict(survey.types.most_common()),
        experiments=dict(survey.experiments.most_common(_MAX_NAMES)),
        arms=dict.fromkeys(experiment.arms, 0) | dict(survey.arms.most_common(_MAX_NAMES)),
        earliest=None if earliest is None else times.instant(earliest),
        latest=None if latest is None else times.instant(latest),
        matched_donations=counts.donations - counts.unmatched_donations,
        reasons=tuple(sorted(survey.causes.values(), key=_rejected_first)[:_MAX_NAMES]),
        health=tuple(checks),
        columns={name: list(paths)[:_MAX_NAMES] for name, paths in seen.items()},
        suggested_mapping=advice or None,
    )


def _absent_traits(recount: Recount) -> list[str]:
    """The covariates and segments that no user has."""
    texts = recount.traits(times.NEVER)
    return [name for name in texts.column_names if 0 < texts[name].null_count == len(texts)]


def _essentials(survey: _Survey, counts: Counts, absent: Sequence[str]) -> Iterator[Health]:
    """What a replay would not complain of, or would stop at."""
    experiment = survey.experiment
    money: Status = "blocking" if experiment.metric == "amount" else "warning"
    faults: list[tuple[object, str, Status, str]] = [
        (
            not any(survey.arms[arm] for arm in experiment.arms),
            "impressions",
            "blocking",
            f'There are no impressions for "{experiment.name}".',
        ),
        (not counts.donations, "donations", "blocking", "There are no donations."),
        (
            counts.donations and counts.unmatched_donations == counts.donations,
            "matching",
            "blocking",
            "No donation finds its user: check user_id.",
        ),
        (counts.donations and not survey.amounts, "amounts", money, "No donation has an amount."),
        (absent, "covariates", "warning", f"No user has {spelling.listed(absent or [''])}."),
    ]
    for found, name, status, message in faults:
        if found:
            yield Health(check=name, status=status, message=message)


def _verdict(counts: Counts, worst: Sequence[Health], advice: bool) -> str:
    opening = "The events read cleanly."
    if worst:
        blocked = worst[0].status == "blocking"
        opening = "The events cannot be used yet." if blocked else "The events read, with warnings."
    matched = counts.donations - counts.unmatched_donations
    return " ".join(
        [
            opening,
            *(each.message for each in worst),
            f"{counts.used:,} of {spelling.counted(counts.events, 'record')} would be used, and "
            f"{matched:,} of {spelling.counted(counts.donations, 'donation')} find their user.",
            *["See the suggested mapping."] * advice,
        ]
    )


def _rejected_first(cause: Cause) -> tuple[bool, int]:
    return cause.outcome != "rejected", -cause.records


def _covariates(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return dict(json.loads(text, parse_constant=str))
    return {}


def _quoted(name: str) -> str:
    return json.dumps(name[:40], ensure_ascii=False)


def _text(record: bytes) -> str:
    text = record.strip().decode(errors="backslashreplace")
    return text[:_MAX_TEXT] + "…" * (len(text) > _MAX_TEXT)
