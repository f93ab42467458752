"""Settled users to looks and a decision. Every door goes through here."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from monitor import times
from monitor.counting.schedule import Schedule, Settled
from monitor.engine.gauge import Gauge
from monitor.experiment import Experiment
from monitor.result import Arm, Decision, Look, LookArm, Tally
from monitor.rules import health, rule_for
from monitor.rules.evidence import Bools, Evidence
from monitor.rules.protocol import NO_WINNER

# Looks evaluated at once, so that little is wasted on those after a decision that closes.
_BLOCK = 128


class Referee:
    def __init__(
        self, experiment: Experiment, looks: Sequence[Look] = (), decision: Decision | None = None
    ) -> None:
        self.experiment = experiment
        self.rule = rule_for(experiment)
        self.decision = decision
        self.looks = len(looks)
        # When the first user entered.
        self.began: datetime | None = None
        # Set by a decision that closes the experiment: who entered before this time is counted.
        self.closes_before: int | None = None
        self._earlier = [(look.at, look.total) for look in looks]
        self._totals = np.empty(0, np.int64)
        self._doubts = np.zeros(2, np.int64)
        self._anchor = anchor_of(looks)
        self._gauge = None if experiment.plain else Gauge(experiment)
        at = looks[-1].at if looks else None
        last = (times.micros(at), looks[-1].total) if at else ()
        self.schedule = Schedule(
            len(experiment.arms), experiment.stopping.every, self.rule.horizon, *last
        )

    def take(self, settled: Settled, tally: Tally) -> tuple[list[Look], Tally]:
        """Take the looks that these users complete, and decide at the first that allows it.

        Gives the tally back with the rule's reading of it.
        """
        if self.began is None and len(settled.first):
            self.began = times.instant(int(settled.first[0]))
        due, gauge = self.schedule.add(settled), self._gauge
        doubted = np.flatnonzero(settled.unread), np.flatnonzero(settled.early)
        doubts = self._doubts + np.column_stack([rows.searchsorted(due.ends) for rows in doubted])
        self._doubts += np.array([len(rows) for rows in doubted])
        looks: list[Look] = []
        edges = [0, *due.ends]
        for start in range(0, len(due.ends), _BLOCK):
            rows = slice(start, start + _BLOCK)
            normal = None
            if gauge:
                spans = zip(edges[rows], due.ends[rows], strict=False)
                normal = gauge.normal(
                    [gauge.add(settled, *span) for span in spans], due.conversions[rows]
                )
            evidence, at = Evidence(due.users[rows], due.conversions[rows], normal), due.at[rows]
            unread, early = doubts[rows].T
            trusted = health.trusted(self.experiment, evidence, at, unread, early, tally)
            looks += self.look(evidence, [times.instant(each) for each in at.tolist()], trusted)
            if self.closes_before is not None:
                # Until the close job has recounted, only what the deciding look saw is shown.
                reading = normal.reading(len(looks) - start - 1) if normal else None
                return looks, tally.model_copy(
                    update={"arms": counted(looks[-1]), "reading": reading}
                )
        if gauge:
            gauge.add(settled, edges[-1], len(settled.first))
            tally = tally.model_copy(update={"reading": gauge.reading(tally)})
        return looks, tally

    def look(self, evidence: Evidence, at: Sequence[datetime | None], trusted: Bools) -> list[Look]:
        experiment = self.experiment
        anchor = np.empty(len(at))
        for row, mean in enumerate(evidence.pooled_mean):
            anchor[row] = self._anchor = (
                mean if math.isnan(self._anchor) and mean > 0 else self._anchor
            )
        evidence = replace(evidence, prior=self.rule.prior, anchor=anchor)
        # A look before `min_duration` is no test, and spends no alpha.
        self._earlier += zip(at, evidence.total.tolist(), strict=True)
        tests = [total for when, total in self._earlier if self._may_decide(when)]
        self._totals, self._earlier = np.append(self._totals, np.array(tests, np.int64)), []
        calls = self.rule.call(evidence, self._totals)
        horizon = (self.rule.horizon or math.inf) * len(experiment.arms)

        looks = []
        for row, when in enumerate(at):
            self.looks += 1
            looks.append(
                Look(
                    number=self.looks,
                    at=when,
                    arms=look_arms(experiment.arms, evidence, row),
                    statistic=_or_none(calls.statistic[row]),
                    threshold=_or_none(calls.threshold[row]),
                )
            )
            if self.decision or not self._may_decide(when):
                continue
            if calls.winner[row] != NO_WINNER and trusted[row]:
                too_close = calls.too_close is not None and calls.too_close[row]
                self.decision = Decision(
                    winner=experiment.arms[calls.winner[row]],
                    reason="too_close" if too_close else self.rule.reason,
                    look=self.looks,
                )
            elif evidence.total[row] >= horizon:
                self.decision = Decision(winner=None, reason="max_users", look=self.looks)
            if self.decision and experiment.after_decision == "close":
                self.closes_before = times.micros(when) + 1 if when else times.NEVER
                break
        return looks

    def close(self, before: int) -> None:
        """Close on the users who entered before a time, unless a decision already has."""
        if self.closes_before is None:
            self.closes_before = before
        if self.decision is None:
            self.decision = Decision(winner=None, reason="closed", look=self.looks or None)

    def _may_decide(self, at: datetime | None) -> bool:
        least = self.experiment.stopping.min_duration
        return not least or bool(at and self.began and at - self.began >= least)


def counted(look: Look) -> tuple[Arm, ...]:
    return tuple(
        Arm(arm=arm.arm, users=arm.users, conversions=arm.conversions, amount=None)
        for arm in look.arms
    )


def anchor_of(looks: Sequence[Look]) -> float:
    """The pooled mean at the first look where it was positive."""
    sums = ((sum((arm.mean or 0) * arm.users for arm in look.arms), look) for look in looks)
    return next((raised / look.total for raised, look in sums if raised > 0), math.nan)


def look_arms(names: Sequence[str], evidence: Evidence, row: int) -> tuple[LookArm, ...]:
    # A Beta posterior exists from the start, and a normal one only when there is enough data.
    known = not evidence.normal or evidence.ready[row]
    return tuple(
        LookArm(
            arm=name,
            users=evidence.users[row, arm],
            conversions=evidence.conversions[row, arm],
            mean=evidence.mean[row, arm] if evidence.users[row, arm] else None,
            expected_cost=evidence.posterior.cost[row, arm] if known else None,
            prob_best=evidence.posterior.prob_best[row, arm] if known else None,
        )
        for arm, name in enumerate(names)
    )


def _or_none(value: np.float64) -> float | None:
    return float(value) if math.isfinite(value) else None
