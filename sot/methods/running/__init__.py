"""Loads native code, enters it and takes its exits."""
