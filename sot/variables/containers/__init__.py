"""Trackers of tuples, lists, dicts, sets and deques whose shape the trace knows."""
