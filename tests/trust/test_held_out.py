"""A few sequences of the model in `held_out.py`."""

import pytest

from tests.trust.held_out import run_sequence


@pytest.mark.parametrize("seed", [*range(24), 195])
def test_held_out_data_stays_held_out(seed):
    assert run_sequence(seed).total() >= 4
