"""The one native function that a graph becomes: its scalars, control flow, memory, exits and calls into Python."""
