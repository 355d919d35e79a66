"""A ladder's power laws, as summary.json holds them."""

import math
from collections.abc import Mapping
from typing import Any

#: A 90% interval reaches so many standard deviations to either side. That is Student's quantile at five degrees of
#: freedom, since the uncertainty is itself estimated from few trials.
INTERVAL_WIDTH = 2.015


def uncertainty(ladder: Mapping[str, Any], setting: str, growth: Mapping[str, float]) -> float | None:
    """Return the factor by which a setting's best value may lie above or below its forecast, at nine chances in ten.

    `growth` gives each size as a multiple of the study's full size. An upgraded summary has no answer.
    """
    if setting not in ladder["covariances"]:
        return None
    place = [1, *(math.log(growth.get(axis, 1)) for axis in ladder["exponents"][setting])]
    rows = zip(place, ladder["covariances"][setting], strict=True)
    variance = sum(a * b * each for a, row in rows for b, each in zip(place, row, strict=True))
    return math.exp(INTERVAL_WIDTH * math.sqrt(variance))
