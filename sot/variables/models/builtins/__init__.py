"""Models of the builtins, and of the methods of the built-in classes."""
