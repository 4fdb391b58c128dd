"""LLVM as a tool: writing its text, running it, and loading and keeping its code. Nothing here knows of graphs."""
