"""Quix Streams, with its durable state."""

from quixstreams import Application

from benchmarks.peers.counting import BROKER, FOLDER, TOPIC, Totals, step


def application(name):
    return Application(
        BROKER,
        consumer_group=f"{name}-{TOPIC}",
        auto_offset_reset="earliest",
        state_dir=f"{FOLDER}/state",
        loglevel="ERROR",
    )


def count(event, state):
    user, total = step(state.get("user"), event)
    state.set("user", user)
    totals.add(total)


if __name__ == "__main__":
    totals, app = Totals(), application("quix")
    app.dataframe(app.topic(TOPIC)).update(count, stateful=True)
    app.run()
