"""The models, by family. Importing a module enters its models in the table, which tries them in that order."""

import importlib
import pkgutil

for _name in (
    "numbers",
    "arguments",
    "consumers",
    "numerals",
    "formatting",
    *(each.name for each in pkgutil.iter_modules(__path__)),
):
    importlib.import_module(f"{__name__}.{_name}")
