"""Asks shop.py for one new order after another, at most 200 a second, over the Unix socket that is named."""

import itertools
import socket
import sys
import time

for order in itertools.count():
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        connection.sendall(f"GET /order/{order} HTTP/1.0\r\n\r\n".encode())
        answer = connection.makefile("rb").read()
    if b" 200 OK" not in answer:
        sys.exit(repr(answer))
    if order == 20:
        print("served", flush=True)
    time.sleep(0.005)
