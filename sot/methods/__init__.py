"""The method compiler: functions whose loops and recursion work on Python's own objects, as native code.

CPython first runs a function with probes in it. The compiler then assumes the classes and branches that those have
seen, and leaves to CPython where a guess fails. It has CPython's very results, so either may run any part of a call.
"""
