"""Run by MXNet's own interpreter: writes the records in a pickle of {path: [(key, label, payload)]}."""

import pickle
import sys

import numpy

numpy.bool = bool  # MXNet 1.9.1 uses this alias, which NumPy 1.24 removed.

from mxnet import recordio  # noqa: E402

for path, records in pickle.load(sys.stdin.buffer).items():
    writer = recordio.MXIndexedRecordIO(f"{path}.idx", f"{path}.rec", "w")
    for key, label, payload in records:
        writer.write_idx(key, recordio.pack(recordio.IRHeader(0, label, key, 0), payload))
    writer.close()
