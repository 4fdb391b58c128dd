"""What emitted code has to do with Python: its frame, arrays and objects, exits, warnings, and calls back."""
