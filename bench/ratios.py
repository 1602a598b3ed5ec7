"""How all benchmarks sum up their cases."""

import statistics
from collections.abc import Sequence


def summary(ratios: Sequence[float]) -> str:
    """A few large ratios can lift a mean, so it comes with the median and the worst case."""
    mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
    return (
        f"geometric mean {mean:.2f}x, median {median:.2f}x, worst {min(ratios):.2f}x, "
        f"{len(ratios)} cases"
    )
