"""A pandas job whose peak is a join that it soon drops. It prints the size of that, as pandas counts it."""

import os

import numpy
import pandas

print("ready", flush=True)
os.read(0, 1)
orders = pandas.DataFrame({"shop": numpy.arange(200_000) % 1000, "price": numpy.ones(200_000)})
staff = pandas.DataFrame({"shop": numpy.arange(20_000) % 1000, "wage": numpy.ones(20_000)})
joined = orders.merge(staff, on="shop")  # peak
size = joined.memory_usage().sum()
del joined
kept = pandas.concat([orders] * 8)  # end
print(size, flush=True)
os.read(0, 1)
