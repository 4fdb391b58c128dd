"""The decorators: check guards, run a cached entry, take its exit, and trace on a miss."""
