"""Does one turn of the named work for each line of input, and prints the milliseconds of processor time."""

import io
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import peers

Turn = Callable[[], float]


class Point:
    def __init__(self, x: int, y: int) -> None:
        self.x = x
        self.y = y


def timed(work: Callable[[], None]) -> Turn:
    peers.start()

    def turn() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return turn


def small_objects() -> Turn:
    def work() -> None:
        for n in range(1000, 61_000):
            _ = (Point(n, n + 1), [n * 3], {"n": n * 0.5}, str(n))

    return timed(work)


def pandas_job() -> Turn:
    import pandas

    text = "day,shop,item,price\n" + "".join(
        f"2026-01-{n % 28 + 1:02},shop {n % 50},item {n % 997},{n % 1000 / 8}\n" for n in range(30_000)
    )

    def work() -> None:
        sales = pandas.read_csv(io.StringIO(text), parse_dates=["day"])
        sales["label"] = sales["shop"].str.upper() + "/" + sales["item"]
        totals = sales.groupby(["shop", "day"])["price"].agg(["sum", "mean"]).reset_index()
        sales.merge(totals, on=["shop", "day"]).sort_values(["label", "price"]).head(2000).to_dict("records")

    return timed(work)


def flask_requests(leaks: bool) -> Turn:
    """The time is that of gunicorn's one worker. Its master ends with this process's group."""
    folder = tempfile.TemporaryDirectory()
    path = os.path.join(folder.name, "socket")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    subprocess.Popen(
        [sys.executable, "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", "shop:app"],
        cwd=os.path.dirname(os.path.abspath(__file__)),
        env=dict(os.environ, HOME=folder.name, XDG_RUNTIME_DIR=folder.name),
        pass_fds=[listener.fileno()],
    )

    def get(target: str) -> bytes:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(f"GET {target} HTTP/1.0\r\nHost: shop\r\n\r\n".encode())
            head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
        if b" 200 " not in head:
            raise RuntimeError(head)
        return body

    def turn(_kept: object = folder) -> float:
        start = float(get("/clock"))
        for n in range(100):
            get(f"/products?first={n * 7}&keep={leaks}")
        return float(get("/clock")) - start

    return turn


def main() -> None:
    turn = {
        "objects": small_objects,
        "pandas": pandas_job,
        "flask": lambda: flask_requests(leaks=False),
        "flask-leaking": lambda: flask_requests(leaks=True),
    }[sys.argv[1]]()
    turn()
    print("up", flush=True)
    for _ in sys.stdin:
        print("done", turn() * 1000, flush=True)


main()
