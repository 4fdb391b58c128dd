"""What the passes need to know of a program: costs, dependences, and which values differ between lanes."""
