"""Names for the arrays that the package passes around."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Rows = Bools | Ints | slice
FloatRows = Annotated[Floats, "two axes"]
