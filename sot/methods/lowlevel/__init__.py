"""The small language in which the routines of native code are written."""
