"""The programs as an expert would rewrite them for Numba: the same algorithms, on arrays wherever those serve.

Each entry of `REWRITES` takes a program's arguments, and gives a compiled function and its own. That conversion is not
timed, since such a user would keep the data in arrays.
"""

import heapq
import math
import random

import numpy as np
from numba import njit

from benchmarks.pure.programs import Calculator

MODULUS = Calculator.MODULUS
KEY, LEFT, RIGHT = range(3)
ZERO, NINE, SPACE, NEWLINE, PLUS, MINUS, TIMES, OPEN, CLOSE, LAND, STOP, COMMA, SEMICOLON = b"09 \n+-*()#.,;"


def codes(text):
    return np.frombuffer(text.encode("ascii"), np.uint8)


@njit
def height(nodes, node):
    if node < 0:
        return 0
    return 1 + max(height(nodes, nodes[node, LEFT]), height(nodes, nodes[node, RIGHT]))


@njit
def count_between(nodes, node, low, high):
    if node < 0:
        return 0
    key, left, right = nodes[node, KEY], nodes[node, LEFT], nodes[node, RIGHT]
    if key < low:
        return count_between(nodes, right, low, high)
    if key > high:
        return count_between(nodes, left, low, high)
    return 1 + count_between(nodes, left, low, high) + count_between(nodes, right, low, high)


@njit
def search_tree(keys, ranges):
    nodes, used = np.full((len(keys), 3), -1), 1
    nodes[0, KEY] = keys[0]
    for key in keys:
        node = 0
        while key != nodes[node, KEY]:
            side = LEFT if key < nodes[node, KEY] else RIGHT
            if nodes[node, side] < 0:
                nodes[node, side], nodes[used, KEY] = used, key
                used += 1
            node = nodes[node, side]
    root = np.int64(0)
    return height(nodes, root), [count_between(nodes, root, ranges[i, 0], ranges[i, 1]) for i in range(len(ranges))]


@njit
def place(n, row, columns, rising, falling):
    if row == n:
        return 1
    found = 0
    for column in range(n):
        if not (columns[column] or rising[row + column] or falling[n + row - column]):
            columns[column] = rising[row + column] = falling[n + row - column] = True
            found += place(n, row + 1, columns, rising, falling)
            columns[column] = rising[row + column] = falling[n + row - column] = False
    return found


@njit
def queens(n):
    return place(n, np.int64(0), np.zeros(n, np.bool_), np.zeros(2 * n, np.bool_), np.zeros(2 * n, np.bool_))


@njit
def find(parent, item):
    root = item
    while parent[root] != root:
        root = parent[root]
    while parent[item] != root:
        parent[item], item = root, parent[item]
    return root


@njit
def communities(people, friendships):
    parent, size, redundant = np.arange(people), np.ones(people, np.int64), 0
    for i in range(len(friendships)):
        a, b = find(parent, friendships[i, 0]), find(parent, friendships[i, 1])
        if a == b:
            redundant += 1
            continue
        if size[a] < size[b]:
            a, b = b, a
        parent[b] = a
        size[a] += size[b]
    sizes = [size[person] for person in range(people) if parent[person] == person]
    return redundant, len(sizes), max(sizes)


@njit
def islands(chart):
    rows, columns = chart.shape
    seen, stack, areas = np.zeros(chart.shape, np.bool_), np.empty((chart.size, 2), np.int64), []
    for row in range(rows):
        for column in range(columns):
            if chart[row, column] != LAND or seen[row, column]:
                continue
            seen[row, column] = True
            stack[0, 0], stack[0, 1], top, area = row, column, 1, 0
            while top:
                top -= 1
                r, c = stack[top, 0], stack[top, 1]
                area += 1
                for nr, nc in ((r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)):
                    if 0 <= nr < rows and 0 <= nc < columns and chart[nr, nc] == LAND and not seen[nr, nc]:
                        seen[nr, nc] = True
                        stack[top, 0], stack[top, 1] = nr, nc
                        top += 1
            areas.append(area)
    return len(areas), np.sort(np.array(areas))[::-1][:10]


@njit
def along(point, direction, factor):
    return point[0] + direction[0] * factor, point[1] + direction[1] * factor, point[2] + direction[2] * factor


@njit
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit
def unit(a):
    factor = 1.0 / math.sqrt(dot(a, a))
    return a[0] * factor, a[1] * factor, a[2] * factor


@njit
def distance_to(spheres, i, origin, direction):
    offset = along((spheres[i, 0], spheres[i, 1], spheres[i, 2]), origin, -1.0)
    ahead = dot(offset, direction)
    square = spheres[i, 3] * spheres[i, 3] - dot(offset, offset) + ahead * ahead
    if square < 0:
        return math.inf
    distance = ahead - math.sqrt(square)
    return distance if distance > 1e-6 else math.inf


@njit
def trace(spheres, light, origin, direction, depth):
    nearest, least = -1, math.inf
    for i in range(len(spheres)):
        distance = distance_to(spheres, i, origin, direction)
        if distance < least:
            nearest, least = i, distance
    if nearest < 0:
        return 0.2 + 0.1 * direction[1]
    point = along(origin, direction, least)
    normal = unit(along(point, (spheres[nearest, 0], spheres[nearest, 1], spheres[nearest, 2]), -1.0))
    to_light = unit(along(light, point, -1.0))
    colour = 0.1 + max(0.0, dot(normal, to_light))
    for i in range(len(spheres)):
        if distance_to(spheres, i, point, to_light) < math.inf:
            colour = 0.1
            break
    if depth > 0:
        bounced = along(direction, normal, -2.0 * dot(direction, normal))
        colour += spheres[nearest, 4] * trace(spheres, light, point, bounced, depth - 1)
    return colour


@njit
def render(spheres, light, size):
    image = np.empty((size, size))
    for y in range(size):
        for x in range(size):
            direction = unit((x / size - 0.5, 0.5 - y / size, 1.0))
            image[y, x] = trace(spheres, light, (0.0, 0.0, 0.0), direction, np.int64(3))
    return image


def scene(spheres, light, size):
    rows = [(s.centre.x, s.centre.y, s.centre.z, s.radius, s.shine) for s in spheres]
    return render, (np.array(rows), (light.x, light.y, light.z), size)


@njit
def best(items, memo, index, room):
    if index == len(items):
        return 0
    if memo[index, room] < 0:
        value = best(items, memo, index + 1, room)
        if items[index, 0] <= room:
            value = max(value, items[index, 1] + best(items, memo, index + 1, room - items[index, 0]))
        memo[index, room] = value
    return memo[index, room]


@njit
def knapsack(items, capacity):
    memo, chosen, room = np.full((len(items), capacity + 1), -1), [], capacity
    for index in range(len(items)):
        if best(items, memo, index, room) != best(items, memo, index + 1, room):
            chosen.append(index)
            room -= items[index, 0]
    return best(items, memo, np.int64(0), capacity), chosen


@njit
def run_bank(idle, rate, closing, rng):
    events, line = [(0.0, 1, True)], []
    scheduled, front, served, longest, waited = 1, 0, 0, 0, 0.0
    while events:
        now, _, is_arrival = heapq.heappop(events)
        if is_arrival:
            line.append((now, -math.log(1.0 - rng.random())))
            longest = max(longest, len(line) - front)
            if now < closing:
                scheduled += 1
                heapq.heappush(events, (now - math.log(1.0 - rng.random()) / rate, scheduled, True))
        else:
            idle += 1
            served += 1
        while idle and front < len(line):
            arrived, work = line[front]
            front, idle, scheduled = front + 1, idle - 1, scheduled + 1
            waited += now - arrived
            heapq.heappush(events, (now + work, scheduled, False))
    return served, waited / served, longest


def simulate(tellers, rate, closing, seed):
    """NumPy's Mersenne Twister gives the floats of Python's, from the same state."""
    *key, position = random.Random(seed).getstate()[1]
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": position}}
    return run_bank(tellers, rate, closing, np.random.Generator(twister))


@njit("UniTuple(int64, 2)(int64[::1], int64)")
def expression(tokens, position):
    """The value and the next position. A token is a number, or the negated code of a character."""
    total, sign = 0, 1
    while True:
        product = 1
        while True:
            value = tokens[position]
            if value == -OPEN:
                value, position = expression(tokens, position + 1)
            elif value < 0:
                raise ValueError("unexpected token")
            product = product * value % MODULUS
            position += 1
            if tokens[position] != -TIMES:
                break
            position += 1
        total += sign * product
        if tokens[position] != -PLUS and tokens[position] != -MINUS:
            return total % MODULUS, position
        sign = 1 if tokens[position] == -PLUS else -1
        position += 1


@njit
def calculate(text):
    tokens, values = np.empty(len(text), np.int64), np.empty(len(text), np.int64)
    count = position = lines = 0
    while position < len(text):
        char = np.int64(text[position])
        if ZERO <= char <= NINE:
            number = 0
            while ZERO <= text[position] <= NINE:
                number = number * 10 + text[position] - ZERO
                position += 1
            tokens[count] = number
            count += 1
            continue
        if char in (PLUS, MINUS, TIMES, OPEN, CLOSE, NEWLINE):
            tokens[count] = -char
            count += 1
        elif char != SPACE:
            raise ValueError("unexpected character")
        if char == NEWLINE:
            values[lines] = expression(tokens, np.int64(0))[0]
            count, lines = 0, lines + 1
        position += 1
    return values[:lines]


@njit
def count_words(text, most):
    """Numba's strings are slower than CPython's, so a word of up to 12 letters is packed into an int, in order."""
    counts, word, length = {}, 0, 0
    for char in text:
        if char == SPACE:
            if length > 12:
                raise ValueError("a word is too long")
            if length > 2:
                word <<= 5 * (12 - length)
                counts[word] = counts[word] + 1 if word in counts else 1
            word = length = 0
        elif char != STOP and char != COMMA and char != SEMICOLON:
            word, length = word << 5 | char & 31, length + 1
    return sorted([(-count, word) for word, count in counts.items()])[:most], len(counts)


def commonest_words(text, count):
    commonest, distinct = count_words(text, count)
    letters = [([word >> shift & 31 for shift in range(55, -1, -5)], -negated) for negated, word in commonest]
    return distinct, [("".join(chr(96 + each) for each in word if each), times) for word, times in letters]


@njit
def divisor_records(limit):
    smallest = np.arange(limit + 1)
    for prime in range(2, int(math.sqrt(limit)) + 1):
        if smallest[prime] == prime:
            for multiple in range(prime * prime, limit + 1, prime):
                if smallest[multiple] == multiple:
                    smallest[multiple] = prime
    records, most = [], 0
    for number in range(1, limit + 1):
        rest, divisors = number, 1
        while rest > 1:
            prime, exponent = smallest[rest], 0
            while rest % prime == 0:
                rest //= prime
                exponent += 1
            divisors *= exponent + 1
        if divisors > most:
            records.append(number)
            most = divisors
    return records


REWRITES = {
    "search_tree": lambda keys, ranges: (search_tree, (np.array(keys), np.array(ranges))),
    "queens": lambda n: (queens, (n,)),
    "union_find": lambda people, friendships: (communities, (people, np.array(friendships))),
    "flood_fill": lambda chart: (islands, (np.array([codes(row) for row in chart]),)),
    "ray_tracer": scene,
    "memoised_knapsack": lambda items, capacity: (knapsack, (np.array(items), capacity)),
    "event_simulation": lambda *args: (simulate, args),
    "parser": lambda text: (calculate, (codes(text + "\n"),)),
    "word_counts": lambda lines, count: (commonest_words, (codes(" ".join(lines) + " "), count)),
    "sieve": lambda limit: (divisor_records, (limit,)),
}
