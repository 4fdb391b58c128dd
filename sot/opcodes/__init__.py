"""The frame evaluator: it follows bytecode with trackers in place of objects, and gives a graph and its exits."""
