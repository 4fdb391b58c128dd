import array
import itertools
import math
from random import Random

from tests.methods.native import assert_native, needs_known_layout

pytestmark = needs_known_layout

TEXTS = ["", "a", "ab", "a1 B", "é", "aé٣", "\U0001f600x", "12", "-7", " 5", "9" * 19, "b" * 40]


def test_characters_slices_and_comparisons(without_retracing):
    def examine(a, b):
        found = [a == b, a != b, a < b, a >= b, min(a, b), b in a, a.startswith(b), a.endswith(b), not a, a + b]
        for k, c in enumerate(a):
            found.append((c == b, c < b, c in "a1?@", c in b, ord(c), chr(ord(c) + 1), c == "a", "0" <= c <= "9"))
            found.append((a[k:], a[:k], a[-k : k + 2], a[k + 5 : -9], a[-1 - k]))
        for c in reversed(b):
            found.append(c)
        return found

    assert_native(examine, ("ab", "b"), *itertools.product(TEXTS, TEXTS))


def test_classes_of_characters_and_parsing(without_retracing):
    def parse(text):
        kinds = [(c.isdigit(), c.isalpha(), c.isspace(), c.isupper()) for c in text]
        number = int(text)
        return kinds, number, str(number), str(-number * 1000), f"{number}:{text}", text.strip().split("2"), float(text)

    assert_native(parse, ("123",), *[(each,) for each in TEXTS], (str(2**63 // 1000),), ("1_0",), (5,))


def test_a_string_grows_without_changing_its_copies():
    def grow(start, parts):
        text, kept = start, []
        for part in parts:
            text += part
            if part == "keep":
                kept.append(text)
            text = text + "."
        return text, kept, start

    assert_native(grow, ("go", ["a", "keep", "bc", ""]), ("", ["é", "keep", "x"]), ("ab", ["c", None]))


def test_bytes_and_bytearrays(without_retracing):
    def scramble(data, shift):
        out = bytearray(data)
        for k, each in enumerate(data):
            out[-1 - k] = each + shift ^ out[k]
        return out, int.from_bytes(data[1:], "big"), int.from_bytes(data, "little"), data[5:2], not out

    cases = [(b"", 0), (b"\xff" * 9, 0), (b"\xfe", 5), (b"\x7f" * 8, -128), (b"\xff" * 8, 0)]
    assert_native(scramble, (b"abc", 1), *cases, slow=["bytearray"])


def test_arrays_of_each_kind(without_retracing):
    def shift(items, step):
        for k in range(len(items)):
            items[k] = items[k - 1] + step
        return items

    steps = (1, -3, 200, 2**31, 2**63 - 9, 0.5, 1e300)
    cases = [(array.array(code, [1, 2]), step) for code in "bBhHiIlLqQfd" for step in steps]
    assert_native(shift, (array.array("i", [1, 2]), 1), *cases)
    assert_native(shift, (array.array("d", [1, 2]), 0.5), *cases)


def test_a_method_that_needs_its_class_is_made_at_an_exit():
    def grow(items, extra):
        items.extend([extra + 1])
        return items, items.tobytes

    def run(items, extra):
        return grow(items, extra)[0]

    assert_native(run, (array.array("d"), 1), (array.array("d"), 2**63 - 1), slow=["extend"])


def test_stripping_splitting_and_joining(without_retracing):
    def cut(line):
        words, fields = line.split(), line.split(",")
        stripped = line.strip(), line.lstrip(), line.rstrip("\n,"), line.strip() is line
        edges = line.startswith(("a", " ")), line.startswith("b", 2), line.startswith("", 3), line.startswith(",", -1)
        return words, fields, stripped, edges, "-".join(words), "".join(fields), ", ".join((line, "x")), f"{line}!"

    lines = ["", " ", ",", "a", " a,b \x1c\n", "é, b\xa0", ",,a,", "a," * 127, "a " * 128, "a\0b", None]
    assert_native(cut, ("a b,c\n",), *[(each,) for each in lines])


def test_numerals_that_may_be_wrong(without_retracing):
    def parse(texts):
        found = []
        for text in texts:
            try:
                found.append(float(text))
                found.append(int(text))
            except ValueError as error:
                found.append(str(error))
        return found

    texts = (
        "- . -. -0 -0.0 .5 5. 1.2.3 1e3 nan -inf 1_0 ٣ --1 9007199254740993 0.30000000000000004 -9223372036854775808"
    )
    random = Random(0)
    drawn = [f"{random.uniform(-1e3, 1e3):.{random.randrange(16)}f}" for _ in range(500)]
    assert_native(parse, (["1", "2.5", "x"],), (["", " 1 ", *texts.split()],), (drawn,), slow=["str"])


def test_decimal_places(without_retracing):
    def show(values, places):
        return [(round(value, places), f"{value:.2f}", f"{value:.9f}", str(value)) for value in values]

    random = Random(0)
    values = [k / 200 for k in range(-300, 300)] + [random.uniform(-1, 1) * 10.0**k for k in range(-30, 30)]
    values += [-0.0, 2.0**51 + 0.5, 2.0**49 + 0.125, 1e308, math.inf]
    assert_native(show, ([0.125], 2), *[(values, places) for places in (-1, 0, 1, 2, 15, 22, 23)], ([math.nan], 1))


def test_templates(without_retracing):
    def show(rows):
        return [
            ("%s|%5d|%-7.2f|%6s" % (s, k, x, k), "%d" % k, "{} {:>4s}{{{:3}|{:<9.3f}|{:5}".format(x, s, k, x, s))  # noqa: UP031, UP032
            for s, k, x in rows
        ]

    rows = [("é", -12345, -0.001), ("long text", True, 1e30), ("", 1.5, 2), ((1, 2), 1, math.nan), ("a", 1 << 70, 0.5)]
    assert_native(show, ([("a", 1, 2.675)],), *[([row],) for row in rows])
