"""The type in which the references compute."""

import numpy as np
from numpy.typing import NDArray

Real = NDArray[np.float64]
