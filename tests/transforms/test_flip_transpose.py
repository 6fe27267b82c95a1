import numpy as np
import pytest

from monaict.transforms import RandFlipTransposed


@pytest.mark.parametrize(("transpose", "count"), [(False, 4), (True, 8)])
def test_every_symmetry_occurs_and_keys_are_treated_alike(transpose, count):
    image = np.arange(4).reshape(2, 2)
    transform = RandFlipTransposed(keys=["a", "b"], transpose=transpose).set_random_state(0)
    results = [transform({"a": image, "b": image}) for _ in range(100)]
    assert all((result["a"] == result["b"]).all() for result in results)
    assert len({result["a"].tobytes() for result in results}) == count
