"""`vmap`: `mapping` has its meaning as plain Python, and `tracing` replaces the loop in that where it can."""

from sot.variables.models.batching import tracing  # noqa: F401 - it fills the table of calls
