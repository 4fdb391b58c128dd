"""How far native recursion may go down the thread's stack."""

import ctypes
import sys
import threading

#: What is left for the C code that native code calls.
_RESERVE = 1 << 20


def _bounds() -> tuple[int, int]:
    """The lowest address and the size."""
    start, size = ctypes.c_size_t(), ctypes.c_size_t()
    if sys.platform == "win32":
        ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(start), ctypes.byref(size))
        return start.value, size.value - start.value
    system = ctypes.CDLL(None)
    system.pthread_self.restype = ctypes.c_void_p
    thread = ctypes.c_void_p(system.pthread_self())
    if sys.platform == "darwin":
        system.pthread_get_stackaddr_np.restype = system.pthread_get_stacksize_np.restype = ctypes.c_size_t
        length = system.pthread_get_stacksize_np(thread)
        return system.pthread_get_stackaddr_np(thread) - length, length
    attributes = ctypes.create_string_buffer(256)
    if system.pthread_getattr_np(thread, attributes):
        return 0, 0
    system.pthread_attr_getstack(attributes, ctypes.byref(start), ctypes.byref(size))
    system.pthread_attr_destroy(attributes)
    return start.value, size.value


class _Stack(threading.local):
    def __init__(self) -> None:
        start, size = _bounds()
        #: Where the bounds are not known it lies above every stack, so that CPython makes all calls.
        self.floor = start + min(_RESERVE, size // 2) if size else sys.maxsize
        #: How many exits are being taken within each other.
        self.exits = 0


current = _Stack()
