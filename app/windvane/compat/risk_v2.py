"""What the bundles and the stored forecasts of fa88417 and b7f7a10 lack, since they had no risk model."""

import numpy as np

from windvane.domain.records import CORRECTIONS, Floats

# The weights of `aviation.windows`.
RELEASED_WINDOW_WEIGHTS = (0.013, 0.415, 0, 0, 0.022, -0.139, 0, 0, 0.494)
RELEASED_OUTLOOK_WEIGHTS = (-0.402, 1.122, 0, 0, -0.953, -0.77, 0.51, 0, 0, -0.752)


def pad_corrections(corrections: Floats) -> Floats:
    """Return a stored `Distribution.corrections` with zeros for those that were added since."""
    hour_count, stored_count = corrections.shape
    if stored_count == len(CORRECTIONS):
        return corrections
    padded = np.zeros((hour_count, len(CORRECTIONS)), corrections.dtype)  # `np.pad` is much slower
    padded[:, :stored_count] = corrections
    return padded
