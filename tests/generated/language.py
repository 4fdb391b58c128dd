"""Adds the rest of the language to the programs of `programs`: strings, containers, classes, the library and output."""

from tests.generated import programs

PRELUDE = (
    programs.PRELUDE
    + """\
import copy, logging, typing, warnings

class Echo(logging.Handler):
    def emit(self, record):
        print(record.levelname, record.getMessage(), record.lineno)

logger = logging.Logger("generated", logging.INFO)
logger.addHandler(Echo())

class Span(typing.NamedTuple):
    start: object
    stop: object = 4
    def length(self):
        return self.stop - self.start

class Option(enum.IntFlag):
    FAST = 1
    SAFE = 2

@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Point:
    x: object
    y: object = dataclasses.field(default_factory=int)

class Halved:
    def __set_name__(self, owner, name):
        self.name = "_" + name
    def __get__(self, instance, owner):
        return getattr(instance, self.name, 0)
    def __set__(self, instance, value):
        setattr(instance, self.name, value / 2)

class Gauge:
    level = Halved()
    def __init__(self, level):
        self.level = level
    def __call__(self, offset=0):
        return self.level + offset
    def __getitem__(self, at):
        return self.level * at
    def __iter__(self):
        yield from (self.level, 1)
    def __bool__(self):
        return bool(self.level > 0)
    def __lt__(self, other):
        return self.level < other.level
    def __rsub__(self, other):
        return other - self.level
    def __imul__(self, other):
        self.level = other
        return self
    def __getattr__(self, name):
        if name == "spare":
            return 3
        raise AttributeError(name)
    def __enter__(self):
        return self
    def __exit__(self, kind, error, traceback):
        return kind is KeyError
    @classmethod
    def of(cls, level):
        return cls(level + 1)
    @staticmethod
    def unit():
        return 1
    @functools.cached_property
    def tripled(self):
        return self.level * 3

class Refused(ValueError):
    def __init__(self, code):
        super().__init__("refused")
        self.code = code

def plus_one(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1
    return wrapper

@plus_one
def scaled(x, /, *, by=2):
    return x * by

@functools.lru_cache(maxsize=None)
def triangle(count):
    return count * (count + 1) // 2

def running():
    total = 0
    while True:
        total = total + (yield total)

def sent(*values):
    machine = running()
    next(machine)
    for value in values:
        total = machine.send(value)
    machine.close()
    return total

def checked(x):
    try:
        if x > 2:
            raise Refused(x)
    except Refused as error:
        return error.code - 2
    else:
        return x

def described(thing):
    match thing:
        case Point(x=0, y=y) | Box(value=y):
            return y
        case Point(x, _) if x > 1:
            return x
        case [first, *_, last]:
            return first - last
        case {"a": value, **others}:
            return value + len(others)
        case int() | float():
            return thing
    return -1

def after(container, change):
    change(container)
    return container

def weighted(values):
    return sum(value * (k + 1) for k, value in enumerate(values))

"""
)

STRINGS = [
    *(
        f"$S.{name}()"
        for name in "capitalize casefold expandtabs lower lstrip rstrip strip swapcase title upper".split()
    ),
    *(f"$S.{name}(9)" for name in "center ljust rjust zfill".split()),
    *(f"'-'.join($S.{call})" for call in "split() rsplit(',',1) splitlines() partition('a') rpartition('e')".split()),
    *("$S + $S", "$S * 2", "$S[1:-1]", "$S[::-1]", "$S.replace('a', 'oo')", "$S.removeprefix('a')", "str($i)"),
    *("$S.removesuffix('e')", "$S.translate(str.maketrans('ab', 'ba'))", "'{}={:>4}'.format($S, $i)", "repr($S)"),
    *(
        "'{k}'.format_map({'k': $S})",
        "'%s/%d' % ($S, $i)",
        "$S.encode().decode()",
        "Mode(1 + flag).name",
        "chr(97 + flag)",
    ),
    *("$S if $c else $S", "type($v).__name__", "a.dtype.name", "format($i, '03d')", "''.join(sorted(text))"),
]
LISTS = [
    *("$L + $L", "$L * 2", "$L[::-1]", "$L.copy()", "list($T)", "[t * 2 for t in $L]", "[*$T, $s]", "$L[:2]"),
    *("list(map(operator.add, $L, $L))", "[1, *filter(None, (0, 2, p))]", "sorted([$i, $i, 1])", "copy.deepcopy($L)"),
    *("sorted((3, -1, 2), key=abs, reverse=True)", "list(reversed($L))", "list($D.values())", "[0, *sorted($E)]"),
    *(
        f"after(list($L), lambda c: c.{call})"
        for call in "append($s);extend($T);insert(1, $s);reverse();append(c.pop(0));extend([c.clear() or 1])".split(";")
    ),
    *("after([2, 1, 3], lambda c: c.remove(1))", "after([$i, 1, $i], list.sort)", "list(Gauge($s))", "a[:2].tolist()"),
    *("list(itertools.chain($L, $T))", "list(itertools.accumulate($L))", "list(itertools.repeat($s, 2))"),
    *("list(itertools.islice(itertools.count($i), 3))", "list(itertools.islice(itertools.cycle($T), 4))"),
    *(
        "list(itertools.starmap(operator.sub, itertools.product($T, (1, 2))))",
        "list(itertools.compress($L, (1, 0, 1)))",
    ),
    *("[s - t for s, t in itertools.pairwise([0, *$L])]", "[s + t for s, t in itertools.combinations((1, 2, $s), 2)]"),
    *("[s - t for s, t in itertools.zip_longest($L, $T, fillvalue=1)]", "list(collections.deque($L, maxlen=2))"),
    *("[s - t for s, t in itertools.permutations(($s, 1))]", "[len(list(g)) for _, g in itertools.groupby('aab')]"),
    *("[1, *itertools.takewhile(lambda t: t < p, (1, 2, 3))]", "[1, *itertools.dropwhile(lambda t: t < p, (1, 2))]"),
]
TUPLES = [
    *("tuple($L)", "$T + $T", "$T[::-1]", "(*$L, 1)", "Span($s)", "Span($s)._replace(stop=$s)", "Pair._make(($s, 1))"),
    *("divmod($i, 4)", "m.shape", "dataclasses.astuple(Point($i))", "operator.itemgetter(0, -1)($L)", "$T * 2"),
    *("tuple(t + 1 for t in $T)", "next(zip($L, $T))", "operator.attrgetter('x', 'y')(Point($s, $s))"),
]
DICTS = [
    *(
        "$D | {'b': $s}",
        "{**$D, 'c': $s}",
        "$D.copy()",
        "dict($D, d=$s)",
        "dict.fromkeys('ab', $s)",
        "dict(zip('abc', $L))",
    ),
    *("{key: value * 2 for key, value in $D.items()}", "dataclasses.asdict(Point($i)) | $D", "Span($s)._asdict() | $D"),
    *(
        f"after(dict($D), lambda c: c.{call})"
        for call in "update(b=$s);setdefault('c', $s);pop('b', 0);update([c.popitem()]);update(a=c.clear() or 1)".split(
            ";"
        )
    ),
    *("collections.OrderedDict($D)", "collections.defaultdict(int, $D)", "dict(collections.Counter('abca'))"),
]
SETS = [
    *(f"$E.{name}($E)" for name in "union intersection difference symmetric_difference".split()),
    *(f"$E {sign} $E" for sign in "|&-^"),
    *(
        f"after(set($E), lambda c: c.{name}($E))"
        for name in "update intersection_update difference_update symmetric_difference_update".split()
    ),
    *(f"after({{1, *$E}}, lambda c: c.{call})" for call in "add(4) discard(2) remove(1) clear() pop()".split()),
    *("$E.copy()", "frozenset($E)", "{t % 3 for t in $E}"),
]
INTEGERS = [
    *(f"$S.{name}('a')" for name in "count find rfind".split()),
    *("($S + 'a').index('a')", "($S + 'a').rindex('a')", "len($S)", "len($L)", "len($D.keys())", "len($E)", "sum($E)"),
    *("[1, $i, 2].count(2)", "[$i, 2].index(2)", "(1, $i).count(1)", "($i, 3).index(3)", "triangle(4)", "ord('a')"),
    *(
        "int(Option.FAST | Option.SAFE)",
        "Mode['UP'].value",
        "int($i).bit_length()",
        "math.gcd($i, 12)",
        "pow($i % 9, 2)",
    ),
    *("round($i / 2)", "math.floor($i / 3)", "int('12')", "operator.index($i)", "Gauge(1).spare + Gauge.unit()", "~$i"),
]
SCALARS = [
    *(
        "$L[0]",
        "$T[-1]",
        "weighted($L)",
        "weighted($T)",
        "max($L)",
        "min($T, key=abs)",
        "$D.get('a', 0)",
        "sent($s, $s)",
    ),
    *("weighted($D.values())", "Gauge($s)($s)", "Gauge.of($s)[2]", "1 - Gauge($s)", "Gauge($s).tripled", "checked($s)"),
    *("scaled($s, by=$i)", "Span($s).length()", "dataclasses.replace(Point($s), y=$s).y", "copy.copy(box).value"),
    *(
        "described(Point($i, $s))",
        "described($L)",
        "described($D)",
        "described(Box($s))",
        "described($s)",
        "math.prod($T)",
    ),
    *("operator.imul(Gauge(1), $s).level", "operator.methodcaller('length')(Span($s))", "getattr(box, 'other', $s)"),
    *(
        "math.copysign(2, $s)",
        "math.fabs($s)",
        "sum($L, $s)",
        "min(Gauge($s), Gauge($s)).level",
        "vars(Box($s))['value']",
    ),
]
CONDITIONS = [
    *(
        f"$S.is{name}()"
        for name in "alnum alpha ascii decimal digit identifier lower numeric printable space title upper".split()
    ),
    *(f"$E.is{name}($E)" for name in "subset superset disjoint".split()),
    *("$S.startswith('a')", "$S.endswith(('e', 'c'))", "$S < $S", "'a' in $S", "$s in $L", "$L == $L", "$T < $T"),
    *("'b' in $D", "$D == $D", "$i in $E", "$E <= $E", "bool(Gauge($s))", "Point($i) < Point($i, 1)", "all($L)"),
    *(
        "Point($s) == Point($s)",
        "hasattr($s, 'dtype')",
        "callable(box)",
        "Mode(1 + flag) is Mode.UP",
        "type($s) is int",
    ),
    *("issubclass(type(box), Box)", "Option.FAST in Option(1 + flag)"),
]
STATEMENTS = [
    *("log.append($S)", "log.append($T)", "log.append($L)", "log.append($D)", "log.append($E)", "log.extend($T)"),
    *("print($S, $L, sep='|')", "logger.info('%s at %s', $S, $s)", "logger.debug('unseen %s', $s)", "logger.error($S)"),
    *("warnings.warn('careful', FutureWarning)", "import math as maths\n$x = maths.fabs($s)", "$x, *_ = $L"),
    *("from operator import neg\ni = neg($i) % 9", "table.update(k=$s)", "spare = $s\ndel spare", "*_, $x = $T"),
    *("if (spare := $s) > 1: $x = spare", "setattr(box, 'value', $s)", "box.value += 1", "table['k'] += $i"),
    *("if $c and $c and $c: raise Refused($i) from None", "def inner(t=$s, *, s=1): return t + s\n$x = inner(s=$i)"),
]
FOR_LOOPS = [
    *("for @, $x in enumerate($L):", "for @, (key, $x) in enumerate($D.items()):", "for @ in sorted($E):"),
    *("for @, $x in itertools.product(range(2), $T):", "for @, $x in zip(itertools.count(), $v):"),
    *(
        "for @ in map(abs, range(-2, p)):",
        "for @ in filter(lambda t: t % 2, range(n)):",
        "for @, key in enumerate('ab'):",
    ),
    *("for @ in (t * 2 for t in range(p)):", "for @ in itertools.chain(range(p), range(n)):"),
]
BLOCKS = [
    ["with Gauge($s) as gauge:"],
    ["with warnings.catch_warnings(action='ignore'):"],
    ["with contextlib.nullcontext($s) as $x, np.errstate(divide='raise'):"],
    ["with contextlib.ExitStack() as stack, Gauge(stack.enter_context(noting(log, $i))):"],
    ["try:", "except Refused as error:", "finally:"],
    ["match $S:\n    case 'ab' | '':", "    case _:"],
]


class Writer(programs.Writer):
    """Every list and tuple has an item, and every one holds numbers."""

    integers, scalars = programs.INTEGERS + INTEGERS, programs.SCALARS + SCALARS
    conditions, statements = programs.CONDITIONS + CONDITIONS, programs.STATEMENTS + STATEMENTS
    for_loops, blocks = programs.FOR_LOOPS + FOR_LOOPS, programs.BLOCKS + BLOCKS

    def kinds(self):
        return super().kinds() | {
            "S": lambda depth: self.expression(depth, ["text", "text", "'ab'", "'One two'"], STRINGS),
            "L": lambda depth: self.expression(depth, ["[x, 2, y]", "[i]", "[a[0], q]", "data[:2]"], LISTS),
            "T": lambda depth: self.expression(depth, ["(y, 1)", "(p, j, 3)", "(b[0],)"], TUPLES),
            "D": lambda depth: self.expression(depth, ["{'a': x, 'b': 2}", "{'a': p}", "dict(table)"], DICTS),
            "E": lambda depth: self.expression(depth, ["{1, 2}", "{2, 3, 5}", "set()"], SETS),
        }
