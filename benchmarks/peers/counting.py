"""The counting rules as a streaming peer would keep them: one small state for each user.

It does less than the monitor. It needs a topic keyed by user and in order, and has no refunds,
clock or looks. Its CPU time runs from its first event to its last.
"""

import gc
import json
import os
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

BROKER, TOPIC, EVENTS, FOLDER = (
    os.environ[f"BENCH_{name}"] for name in ("BROKER", "TOPIC", "EVENTS", "FOLDER")
)
WINDOW, MAX_IMPRESSIONS = 86_400, 10

# As in the monitor. Left alone, the collector walks every user's state again and again.
gc.set_threshold(200_000)


def step(user, event):
    """Gives the user's new state, and the total to raise, if any."""
    at = datetime.fromisoformat(event["timestamp"]).timestamp()
    if user is None:
        if event["type"] != "impression":
            return None, None
        user = {
            "arm": event["arm"],
            "until": at + WINDOW,
            "ids": [event["event_id"]],
            "gave": False,
        }
        return user, f"{user['arm']} users"
    if at > user["until"] or user["gave"]:
        return user, None
    if event["type"] == "donation":
        user["gave"] = True
        return user, f"{user['arm']} conversions"
    if event["event_id"] not in user["ids"]:
        user["ids"].append(event["event_id"])
        if len(user["ids"]) > MAX_IMPRESSIONS:
            user["until"] = at
    return user, None


class Totals:
    def __init__(self):
        self.totals, self.left, self.began = Counter(), int(EVENTS), None

    def add(self, total, events=1):
        self.began = self.began or (time.process_time(), time.monotonic())
        self.totals[total] += 1
        self.left -= events
        if not self.left:
            cpu, wall = time.process_time() - self.began[0], time.monotonic() - self.began[1]
            answer = {"cpu": cpu, "wall": wall, "totals": self.totals}
            Path(FOLDER, "answer.json").write_text(json.dumps(answer))
