"""Every numeric dtype of NumPy and of ml_dtypes."""

import ml_dtypes
import numpy as np

NUMPY = list(
    dict.fromkeys(
        np.dtype(code) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
    )
)
EXTENSION = [
    np.dtype(member)
    for _, member in sorted(vars(ml_dtypes).items())
    if isinstance(member, type) and issubclass(member, np.generic)
]
ALL = NUMPY + EXTENSION
