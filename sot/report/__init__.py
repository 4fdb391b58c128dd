"""What a call was traced to."""

from sot.report.explain import Report, explain

__all__ = ["Report", "explain"]
