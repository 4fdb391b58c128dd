"""From the graph to the loop IR."""
