# Once it is given a line, keeps 30 buffers of 10,000 bytes, each with a final NUL.
import os


def fill_basket():
    return [bytearray(10000) for _ in range(30)]


os.write(1, b"ready\n")
os.read(0, 1)
basket = fill_basket()
os.write(1, b"done\n")
os.read(0, 1)
