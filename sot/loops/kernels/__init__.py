"""The schedules of kernels, which end with each one as plain loops."""
