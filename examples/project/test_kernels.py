import numpy as np

from kernels import scale


def test_scale() -> None:
    x = np.arange(8 * 128, dtype=np.float32).reshape(8, 128)
    np.testing.assert_array_equal(scale(x, 3), x * 3)
