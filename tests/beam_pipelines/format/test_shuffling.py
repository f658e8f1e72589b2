"""The quick ways to sort and to find equals, against NumPy's own."""

import numpy as np
import pytest

from beam_pipelines.format.shuffling import first_equal, stable_order


@pytest.mark.parametrize(("count", "kinds"), [(0, 1), (1, 1), (5000, 3), (5000, 4000), (5000, 2**63)])
def test_equal_values_keep_their_order(count, kinds):
    values = np.random.default_rng(0).integers(0, kinds, count, np.uint64)
    _, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    assert np.array_equal(first_equal(values), firsts[codes])
    assert np.array_equal(stable_order(values), np.argsort(values, kind="stable"))
