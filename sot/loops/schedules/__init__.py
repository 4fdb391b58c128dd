"""The schedules of loops, be they the user's or a kernel's."""
