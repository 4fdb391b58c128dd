"""The models, by family. Importing a module enters its models in the table."""

from sot.methods.models import attributes, iterators, numbers, sequences

__all__ = ["attributes", "iterators", "numbers", "sequences"]
