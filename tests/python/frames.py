"""Allocates in each way that a stack can take, on any version. A line that ends in a name is looked for."""

import asyncio
import ctypes
import gc
import os
import sys
import threading

libc = ctypes.CDLL(None)
kept: list[object] = []


def größe(_: int) -> None:
    kept.append(bytes(300_000))  # callback


def outer() -> None:
    sorted([1], key=größe)  # outer


class Record:
    def __init__(self, size: int) -> None:
        self.body = bytes(size)  # constructor


def construct() -> None:
    # From 3.13, a call that has become hot goes through a stub.
    for size in [1] * 50 + [310_000]:
        kept.append(Record(size))


def spin() -> None:
    # In a free-threaded build, each thread runs its own copy of this code.
    for _ in range(40):
        libc.malloc(70_001)  # unlocked


async def leaf() -> None:
    await asyncio.sleep(0)
    kept.append(bytes(320_000))  # task


async def task() -> None:
    await leaf()


async def tasks() -> None:
    await asyncio.gather(task(), task())


def in_subinterpreter() -> None:
    source = "\n\ndef inner(): return bytes(330_000)\ninner()"
    if sys.version_info >= (3, 13):
        import _interpreters as interpreters
    else:
        import _xxsubinterpreters as interpreters
    interpreter = interpreters.create()
    interpreters.run_string(interpreter, source)  # subinterpreter


def make_code() -> None:
    # The longer steps take several entries of a table of lines.
    for i in range(10):
        exec(compile("x = 1" + "\n" * (1 + 100 * i) + "bytes(200_000)", f"made_{i}.py", "exec"))  # noqa: S102


def fill_pools() -> None:
    length = 480 - sys.getsizeof(b"")
    kept.append([bytes(length) for _ in range(2000)])  # small


gc.disable()
print("ready", flush=True)
os.read(0, 1)
outer()
construct()
threads = [threading.Thread(target=spin) for _ in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
asyncio.run(tasks())
make_code()
fill_pools()
gc.collect()
gc.collect(0)
print("collected", flush=True)
os.read(0, 1)
in_subinterpreter()
print("done", flush=True)
os.read(0, 1)
os._exit(0)
