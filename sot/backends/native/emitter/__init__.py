"""Writes a program of the loop IR as LLVM text. It picks instructions, and decides nothing else."""
