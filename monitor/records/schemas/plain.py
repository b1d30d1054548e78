"""How values that JSON lacks are written."""

import msgspec
import numpy as np

encode = msgspec.json.Encoder(decimal_format="number").encode  # bytes become base64, and NaN null


def shortest(single: float) -> float:
    """The decimal that a 32-bit float stands for: 0.9, not 0.89999998, which would fall in another decile."""
    return float(str(np.float32(single)))
