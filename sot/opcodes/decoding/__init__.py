"""From CPython's bytecode to one instruction set and its control flow. Nothing here knows a tracker."""
