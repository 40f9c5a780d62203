"""A worker that keeps every job that it has done, until it has as many MiB as its argument says.

It prints how many jobs that is, and waits.
"""

import sys


class Job:
    def __init__(self, number: int) -> None:
        self.request = f"request {number} " * 20
        self.result = bytes(700) + number.to_bytes(8, "little")


finished: list[Job] = [Job(number) for number in range(int(sys.argv[1]) * 850)]
print(len(finished), flush=True)
sys.stdin.read()
