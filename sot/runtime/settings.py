"""What the environment, and our own tests, can switch."""

import os

#: Whether a fault of ours raises instead of becoming a fallback, every graph is verified, and no trace comes from
#: the disk. Our tests set it.
raise_faults = False


def disabled() -> bool:
    """`SOT_DISABLE`, which is read whenever a function is decorated."""
    return os.environ.get("SOT_DISABLE", "").strip().lower() not in ("", "0", "false", "no", "off")
