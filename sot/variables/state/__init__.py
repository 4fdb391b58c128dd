"""The state of a trace, and what every tracker can be asked."""
