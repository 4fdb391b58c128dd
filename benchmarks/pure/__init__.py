"""Programs that use nothing but Python and its standard library."""
