"""The system's threads, mutexes and condition variables, as IR. Each operand is a `ptr` to memory of the caller's."""

import sys

from sot.backends.native.llvm.ir import Function

#: What Linux gives by default. On macOS it would be a sixteenth of that.
_STACK_BYTES = 8 << 20


def _pointers(*values: str) -> list[tuple[str, str]]:
    return [("ptr", value) for value in values]


class Posix:
    def __init__(self, f: Function) -> None:
        self.f = f

    def _call(self, name: str, *pointers: str) -> str:
        return self.f.call("i32", f"pthread_{name}", _pointers(*pointers))

    def start(self, handle: str, function: str, argument: str) -> str:
        """Returns an `i1` for whether the system refused."""
        attributes = self.f.alloca("[128 x i8]", 16)
        self._call("attr_init", attributes)
        self.f.call("i32", "pthread_attr_setstacksize", [("ptr", attributes), ("i64", str(_STACK_BYTES))])
        status = self._call("create", handle, attributes, function, argument)
        self._call("attr_destroy", attributes)
        return self.f.let(f"icmp ne i32 {status}, 0")

    def join(self, handle: str) -> None:
        self._call("join", self.f.let(f"load ptr, ptr {handle}"), "null")

    def give_way(self) -> None:
        self.f.call("i32", "sched_yield", [])

    def initialize(self, mutex: str, condition: str) -> None:
        self._call("mutex_init", mutex, "null")
        self._call("cond_init", condition, "null")

    def lock(self, mutex: str) -> None:
        self._call("mutex_lock", mutex)

    def unlock(self, mutex: str) -> None:
        self._call("mutex_unlock", mutex)

    def wait(self, condition: str, mutex: str) -> None:
        self._call("cond_wait", condition, mutex)

    def wake_all(self, condition: str) -> None:
        self._call("cond_broadcast", condition)


class Windows:
    _FOREVER = ("i32", "-1")
    #: Without this flag, the whole stack would be committed at once.
    _ONLY_RESERVED = ("i32", str(0x10000))

    def __init__(self, f: Function) -> None:
        self.f = f

    def _call(self, name: str, pointer: str) -> None:
        self.f.call("void", name, _pointers(pointer))

    def start(self, handle: str, function: str, argument: str) -> str:
        stack, null = ("i64", str(_STACK_BYTES)), ("ptr", "null")
        arguments = [null, stack, *_pointers(function, argument), self._ONLY_RESERVED, null]
        thread = self.f.call("ptr", "CreateThread", arguments)
        self.f.do(f"store ptr {thread}, ptr {handle}")
        return self.f.let(f"icmp eq ptr {thread}, null")

    def join(self, handle: str) -> None:
        thread = ("ptr", self.f.let(f"load ptr, ptr {handle}"))
        self.f.call("i32", "WaitForSingleObject", [thread, self._FOREVER])
        self.f.call("i32", "CloseHandle", [thread])

    def give_way(self) -> None:
        self.f.call("i32", "SwitchToThread", [])

    def initialize(self, mutex: str, condition: str) -> None:
        self._call("InitializeSRWLock", mutex)
        self._call("InitializeConditionVariable", condition)

    def lock(self, mutex: str) -> None:
        self._call("AcquireSRWLockExclusive", mutex)

    def unlock(self, mutex: str) -> None:
        self._call("ReleaseSRWLockExclusive", mutex)

    def wait(self, condition: str, mutex: str) -> None:
        self.f.call("i32", "SleepConditionVariableSRW", [*_pointers(condition, mutex), self._FOREVER, ("i32", "0")])

    def wake_all(self, condition: str) -> None:
        self._call("WakeAllConditionVariable", condition)


def system(f: Function) -> Posix | Windows:
    return Windows(f) if sys.platform == "win32" else Posix(f)
