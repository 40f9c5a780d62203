"""Evaluates each line of its input, and prints the result. Each function allocates on lines of its own."""

import ctypes
import gc
import os
import sys
import threading
import tracemalloc
import types
from collections.abc import Callable

kept: list = []


class Order:
    def __init__(self, number: object) -> None:
        self.number = number


def keep_orders(count: int) -> None:
    for _ in range(count):
        kept.append(Order(None))


def churn(count: int) -> None:
    for number in range(1000, 1000 + count):
        _ = (Order(number), [number], str(number))


def label(number: int) -> str:
    return f"order number {number:040}"


def keep_labels_beside_churn(count: int) -> None:
    for number in range(count):
        churn(2)
        kept.append(label(number))


def resize_and_keep(count: int) -> None:
    """Moves blocks both ways across the size above which pymalloc passes them on to malloc."""
    for number in range(count):
        grown = []
        for _ in range(80):
            grown.append(None)
        shrunk = bytearray(2000)
        del shrunk[10:]
        kept.append((grown, shrunk, bytes(number % 700), {number: number * 0.5}, str(number)))
        if number % 3 == 0:
            kept.pop(0)


def blocks() -> int:
    gc.collect()
    return sys.getallocatedblocks()


def drop_tuple(n: object) -> int:
    return len((n, n, n, n, n, n, n, n, n, n, n))


def make_tuple(n: object) -> tuple[object, ...]:
    return (n, n, n, n, n, n, n, n, n, n, n)


def keep_reused_tuples(count: int) -> None:
    """Every tuple that is kept takes the memory of one that has just been dropped."""
    for _ in range(count):
        drop_tuple(None)
        kept.append(make_tuple(None))


def traced_bytes(function: types.FunctionType) -> int:
    """What tracemalloc charges to the one line of `function`."""
    line = tracemalloc.Filter(True, __file__, function.__code__.co_firstlineno + 1)
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([line]).traces)


def hooks() -> list[int]:
    """The contents of the three allocator tables, and the reference tracer."""
    words = []
    for domain in range(3):
        table = (ctypes.c_size_t * 5)()
        ctypes.pythonapi.PyMem_GetAllocator(domain, table)
        words += table
    if sys.version_info >= (3, 13):
        words.append(ctypes.pythonapi.PyRefTracer_GetTracer(ctypes.byref(ctypes.c_void_p())))
    return words


def start_memray(path: str) -> None:
    import memray

    kept.insert(0, memray.Tracker(path, trace_python_allocators=True))
    kept[0].__enter__()


def stop_memray(path: str) -> int:
    """Gives the number of blocks that memray saw keep_orders() allocate."""
    import memray

    kept[0].__exit__(None, None, None)
    records = memray.FileReader(path).get_leaked_allocation_records()
    return sum(one.n_allocations for one in records if "keep_orders" in str(one.stack_trace()))


def in_child(work: Callable[..., None], *arguments: object) -> int:
    child = os.fork()
    if child == 0:
        work(*arguments)
        os._exit(0)
    os.waitpid(child, 0)
    return child


def spin(threads: int) -> None:
    def forever() -> None:
        while True:
            churn(100)

    for _ in range(threads):
        threading.Thread(target=forever, daemon=True).start()


print("ready", flush=True)
for command in sys.stdin:
    print(eval(command), flush=True)
os._exit(0)
