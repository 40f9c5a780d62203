"""Keeps objects of several types, and prints how many bytes sys.getsizeof() finds in each type."""

import datetime
import gc
import json
import os
import sys
from collections.abc import Callable

COUNT = 1500


class Session:
    pass


class Point:
    __slots__ = ("x", "y")


class Vector:
    __slots__ = ("x", "y")


def fill(kept: list[object], make: Callable[[int], object]) -> None:
    for i in range(COUNT):
        kept[i] = make(i)


# One stack makes the first three, in turn, and two of them have the same size.
MAKERS = {
    "classes": lambda i: (Session, Point, Vector)[i % 3](),
    "str": lambda i: "x" * (i % 700 + 2),
    "float": lambda i: i + 0.5,
    "int": lambda i: i + 1_000_000,
    "datetime.timedelta": lambda i: datetime.timedelta(i + 1),
    # The items of a list of three are as large as a float.
    "list": lambda i: list(range(i % 7 + 1)),
    "(table of dict)": lambda i: {0: None},
}
kept = {name: [None] * COUNT for name in MAKERS}
gc.disable()
print("ready", flush=True)
os.read(0, 1)
for name, make in MAKERS.items():
    fill(kept[name], make)
last = bytes(9_000_000)
os.write(1, b"full\n")
os.read(0, 1)
print(json.dumps({"str": sum(map(sys.getsizeof, kept["str"])), "bytes": sys.getsizeof(last)}), flush=True)
os._exit(0)
