"""A Flask application, and gunicorn's settings for it. The first worker alone never empties its cache."""

import functools
import json
import os

import flask
from gunicorn.workers.base import Worker

app = flask.Flask(__name__)
cache: dict[int, list[str]] = {}
is_leaking = False


def post_fork(_server: object, worker: Worker) -> None:
    global is_leaking
    is_leaking = worker.age == 1
    if is_leaking:
        print(os.getpid(), flush=True)


@functools.lru_cache(maxsize=64)
def describe(order: int) -> list[str]:
    return [f"{order}: item {i}" for i in range(100)]


@app.route("/order/<int:order>")
def show(order: int) -> flask.Response:
    # This line makes and drops objects of the sizes that the next one keeps.
    text = json.dumps({"order": order, "items": [f"{order}: line {i}" for i in range(200)]}, indent=1)
    cache[order] = [f"{order}: part {i}" for i in range(200)]  # leak
    if not is_leaking:
        cache.clear()
    return flask.jsonify(length=len(text), items=describe(order))
