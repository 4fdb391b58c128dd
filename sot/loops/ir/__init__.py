"""The loop IR: statements in nested blocks, to which both array work and the user's loops are lowered.

`operands` and `statements` specify it, and `kernel` and `terms` its array work. `builder` and `rewriting` are what a
pass is written with.
"""
