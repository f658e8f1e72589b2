"""Teachers that need no framework, for `--teacher tests.beam_pipelines.models:NAME`."""

import os

import numpy as np


def corners(batch):
    """The first and the last pixel."""
    return np.concatenate([batch[:, 0, 0], batch[:, -1, -1]], axis=1)


def everything(batch):
    return batch


def red_is_nan(batch):
    means = batch.mean(axis=(1, 2))
    return np.where(means[:, :1] > 140, np.nan, means)


class Logged:
    """Notes each load in the file that LOAD_LOG names."""

    def __init__(self):
        with open(os.environ["LOAD_LOG"], "a") as log:
            print(os.getpid(), file=log)

    def __call__(self, batch):
        return corners(batch)
