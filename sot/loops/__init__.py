"""The loop IR, and all that is decided about how a graph runs. `pipeline` lists the passes. Nothing here knows LLVM."""
