"""What an exit teaches the next unit."""

from __future__ import annotations

from sot.methods.profiling.probes import FIRST_LOOKS
from sot.methods.profiling.profiles import Blame, Guess, Profile
from sot.methods.running.exits import Frames
from sot.opcodes.decoding.instructions import Opcode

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
    # An index that is out of range may be an error that never comes again. An int that has outgrown 64 bits is not.
    is_lasting = guess is Guess.OPERAND or (pc >= 0 and profile.flow.instructions[pc].op is Opcode.BINARY)
    is_due = guess not in _FROM_PROBES and profile.failures[pc, guess] >= (1 if is_lasting else _FAILURES)
    if is_due or (pc, guess) in profile.forgiven:
        profile.refuted.add((pc, guess))


def forgive(profile: Profile) -> None:
    """When a unit has been compiled."""
    profile.forgiven.update(profile.failures)
    profile.failures.clear()
