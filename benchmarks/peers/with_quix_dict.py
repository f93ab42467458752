"""Quix Streams at its fastest: with its state in a dict, which a crash would lose."""

from benchmarks.peers.counting import TOPIC, Totals, step
from benchmarks.peers.with_quix import application


def count(event):
    users[event["user_id"]], total = step(users.get(event["user_id"]), event)
    totals.add(total)


users, totals, app = {}, Totals(), application("quix-dict")
app.dataframe(app.topic(TOPIC)).update(count)
app.run()
