"""From bytecode to blocks of calls of routines."""
