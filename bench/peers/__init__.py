"""The workloads of bench/peers.tsv in other frameworks, and the means to time them."""

from collections.abc import Callable

Step = Callable[[], object]
"""What is timed."""
