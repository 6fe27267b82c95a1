import numpy as np
import pytest

from monaict.transforms import RandUniformd


@pytest.mark.parametrize("paired", [False, True])
def test_only_an_unpaired_signal_becomes_uniform(paired):
    sample = RandUniformd("signal", probability=1)({"signal": np.arange(4.0), "paired": paired})
    assert sample["uniform"] == (np.ptp(sample["signal"]) == 0) == (not paired)
