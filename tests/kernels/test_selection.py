"""The selection of each row's largest values in the NumPy kernels."""

import numpy as np
import pytest

from xpmetrics.kernels.numpy.selection import find_largest, select_largest_values

VALUE_FACTORIES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "negative": lambda rng, shape: -rng.random(shape),
    "tied": lambda rng, shape: rng.choice(
        [-np.inf, -1, -0.0, 0, 2, np.inf], shape, p=[0.2, 0.2, 0.28, 0.3, 0.01, 0.01]
    ),
    "adjacent float32": lambda rng, shape: -1 + rng.integers(-2000, 2000, shape) * 2.0**-23,
    "adjacent float64": lambda rng, shape: 1 + rng.integers(2000, size=shape) * 2.0**-52,
    "subnormal": lambda rng, shape: rng.integers(-300, 20, shape) * 2.0**-149,
    "ascending": lambda rng, shape: np.sort(rng.normal(size=shape)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("distribution", VALUE_FACTORIES)
def test_selection_equals_sorting(distribution, dtype):
    rng = np.random.default_rng(0)
    for width, count in [(1, 1), (2, 1), (7, 7), (100, 11), (256, 3), (257, 3), (300, 200), (1009, 11), (9001, 1)]:
        matrix = VALUE_FACTORIES[distribution](rng, (40, width)).astype(dtype)
        indices = find_largest(matrix, count)
        np.testing.assert_array_equal(np.take_along_axis(matrix, indices, -1), np.sort(matrix)[:, ::-1][:, :count])
        assert (np.diff(np.sort(indices)) > 0).all()
        np.testing.assert_array_equal(
            select_largest_values(abs(matrix), count), np.sort(abs(matrix))[:, ::-1][:, :count]
        )
