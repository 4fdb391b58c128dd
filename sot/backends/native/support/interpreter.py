"""What native code must know of the build of CPython that it runs in."""

import sysconfig

#: Whether holding "the GIL" only means being attached to the interpreter. Other threads then change lists and slots
#: at any time, and free what was in them, so a reference to anything that may be replaced must come from CPython.
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
