"""A unit that leaves much to CPython may be slower than the plain function. A few calls of each, in turn, find out."""

#: Shorter calls are too noisy to compare.
_SECONDS = 1e-3
_ROUNDS = 2


class Trial:
    def __init__(self) -> None:
        self.native: list[float] = []
        self.plain: list[float] = []

    @property
    def wants_plain(self) -> bool:
        return len(self.native) > len(self.plain) + 1

    def note(self, seconds: float) -> None:
        (self.plain if self.wants_plain else self.native).append(seconds)

    @property
    def is_lost(self) -> bool:
        """Calls may differ in their work, so every plain one must have beaten every native one, and none by much."""
        return bool(self.plain) and min(self.native) / 4 < min(self.plain) <= max(self.plain) < 0.93 * min(self.native)

    @property
    def is_over(self) -> bool:
        return min(self.native) < _SECONDS or len(self.plain) == _ROUNDS or (bool(self.plain) and not self.is_lost)
