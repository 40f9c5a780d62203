"""Starts the profiler that the variable PEER names, if any, in this process."""

import contextlib
import os

_running = contextlib.ExitStack()


def start() -> None:
    peer = os.environ.get("PEER", "")
    if peer == "tracemalloc":
        import tracemalloc

        tracemalloc.start()
    elif peer.startswith("memray"):
        import memray

        nowhere = memray.FileDestination(os.devnull, overwrite=True, compress_on_exit=False)
        _running.enter_context(memray.Tracker(destination=nowhere, trace_python_allocators=peer == "memray-objects"))
