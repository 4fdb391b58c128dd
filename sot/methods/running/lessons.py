"""What an exit teaches the next unit."""

from __future__ import annotations

from sot.methods.profiling.probes import FIRST_LOOKS
from sot.methods.profiling.profiles import Blame, Guess, Profile
from sot.methods.running.exits import Frames

#: How often a guess must fail to be given up.
_FAILURES = 3
#: These may only lack samples, so each is given a second unit.
_FROM_PROBES = (Guess.RESULT, Guess.RETURN, Guess.UNREACHED)


def learn(blame: Blame, frames: Frames) -> None:
    profile, pc, guess = blame
    top = frames.plans[-1]
    for each in {profile, *(plan.profile for plan in frames.plans)}:
        for probe in each.probes():
            probe.arm(FIRST_LOOKS)
    if pc < 0:
        profile.points[-1 - pc].sample(frames.values(top))
    elif guess in (Guess.RESULT, Guess.NUMBER) and top.profile is profile and pc < top.pc <= pc + 2:
        # The instruction is not repeated, so its probes would miss this result.
        results = top.stack[::-1][profile.flow.instructions[pc].null_at == 0 :]
        for probe, recipe in zip(profile.results.get(pc, ()), results):
            probe(frames.value(recipe))
    profile.failures[pc, guess] += 1
    is_due = guess not in _FROM_PROBES or (pc, guess) in profile.forgiven
    if is_due and profile.failures[pc, guess] >= (1 if guess is Guess.OPERAND else _FAILURES):
        profile.refuted.add((pc, guess))


def forgive(profile: Profile) -> None:
    """When a unit has been compiled."""
    profile.forgiven.update(profile.failures)
    profile.failures.clear()
