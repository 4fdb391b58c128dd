"""Adds calls that only CPython can run, and callbacks from C. They read and change all that a trace may rely on."""

from tests.generated import programs

#: Each side has its own copy of these.
HEADER = """\
import re, struct, sys, time, zlib

SCALE, FIELD, TURNS = 2, np.arange(4.0), {"all": 0}

class Model:
    rate = 0.5
    def step(self, x):
        return x * self.rate

class Other(Model):
    def step(self, x):
        return x - self.rate

MODEL = Model()

def helper(x, by=1):
    return x + by

def doubler(x, by=1):
    return x * 2 - by

def halver(x, by=1):
    return x / 2 + by

def outside(function, *args):
    return sys.call_tracing(function, args)

def sometimes(period):
    TURNS["all"] += 1
    return TURNS["all"] % period == 0

def set_scale(value, period=1):
    global SCALE
    if sometimes(period):
        SCALE = value

def set_field(period):
    global FIELD
    if sometimes(period):
        FIELD = (FIELD[::-1] + 1).astype("f4" if FIELD.dtype == "f8" else "f8") % 7

def swap_helpers(period):
    global helper, doubler
    if sometimes(period):
        helper, doubler = doubler, helper

def swap_code(period):
    if sometimes(period):
        helper.__code__, halver.__code__ = halver.__code__, helper.__code__

def swap_class(period):
    if sometimes(period):
        MODEL.__class__ = Other if type(MODEL) is Model else Model

def fail(period):
    if sometimes(period):
        raise KeyError(period)

def count_up():
    global COUNT
    COUNT += 1
    return COUNT

def peek(box, log, table, values):
    return COUNT + box.value + len(log) + table["k"] + values[0]

def sweep(values, amount):
    for at in range(1, len(values)):
        values[at] = (values[at - 1] + amount + helper(SCALE)) % 8
    return values[-1]

def respond(match):
    global COUNT
    total = 0
    for at in range(len(FIELD)):
        FIELD[at] = (FIELD[at] + match.start()) % 5
        total += int(FIELD[at])
    COUNT += total % 2
    return str(total)

def state():
    return SCALE, FIELD, TURNS, type(MODEL).__name__, MODEL.rate, Model.rate, helper(3), doubler(3)
"""

INTEGERS = [
    *("outside(count_up) % 7", "COUNT % 5", "zlib.crc32(bytes(3), $i % 9) % 4", "int(time.perf_counter() < 0)"),
    "len(re.compile('.').sub(respond, 'abcdefg'))",
]
SCALARS = [
    *("SCALE * $s", "SCALE + $i", "FIELD[$i % 4]", "helper($s)", "MODEL.step($s)", "total", "MODEL.rate"),
    *("outside(peek, box, log, table, $t)", "outside(helper, $s)", "outside(sweep, $t, $i)", "outside(lambda: y)"),
    "struct.unpack('d', struct.pack('d', $s))[0]",
]
VECTORS = ["$v * SCALE", "helper($v)", "MODEL.step($v)", "$v + FIELD[0]", "outside(lambda t: t, $v)"]
STATEMENTS = [
    *("outside(set_scale, $s)", "outside(set_scale, $i, 5)", "outside(set_scale, 1.5, 3)", "SCALE = $i % 4"),
    *("outside(set_field, 4)", "FIELD[$i % 4] = $i % 9", "outside(FIELD.fill, $i % 9)", "outside(swap_helpers, 3)"),
    *("outside(swap_code, 2)", "outside(setattr, helper, '__defaults__', ($i % 3,))", "outside(swap_class, 3)"),
    *("outside(setattr, Model, 'rate', $i % 3)", "outside(setattr, MODEL, 'rate', $s)", "MODEL.rate = $s"),
    *("outside(setattr, box, 'value', $s)", "outside(table.update, {'k': $s})", "outside(log.append, $i)"),
    *("outside(log.clear)", "outside(data.reverse)", "outside(operator.setitem, data, 0, $s)", "outside(add, $s)"),
    *("outside($t.fill, $i % 9)", "outside(np.copyto, u, $v, 'unsafe')", "outside(kept.append, u)", "outside(fail, 7)"),
    *("struct.pack_into('d', grid, 0, $i % 9)", "sweep($t, $i)", "outside(print, $s, box.value)", "time.sleep(0)"),
    *("if len(data) < 45: outside(data.append, 1.0)", "outside(rng.random)", "outside(count_up)"),
    *("if kept: outside(kept[-1].fill, $i % 9)", "outside(lambda: operator.setitem(v, 0, x))"),
]


class Writer(programs.Writer):
    header, own_globals = HEADER, "COUNT, SCALE"
    integers, scalars = programs.INTEGERS + INTEGERS * 2, programs.SCALARS + SCALARS * 4
    vectors, statements = programs.VECTORS + VECTORS * 2, programs.STATEMENTS + STATEMENTS * 2
