"""The models, by family. Importing a module enters its models in the table."""

from sot.methods.models import attributes, dicts, iterators, numbers, sequences, sets

__all__ = ["attributes", "dicts", "iterators", "numbers", "sequences", "sets"]
