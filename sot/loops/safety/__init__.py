"""What a program must do besides its work: check, warn, poll and release memory."""
