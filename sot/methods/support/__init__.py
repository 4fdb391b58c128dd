"""The routines that native code calls, written in the language of `lowlevel`."""
