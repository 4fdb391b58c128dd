"""Ten pure-Python programs. PyPy runs this file too, so it keeps to Python 3.9 and the standard library.

Each `load_*` takes a seeded generator and a factor on the amount of work, and gives a function and its arguments.
"""

import heapq
import math
import random
from collections import Counter, deque
from dataclasses import dataclass
from functools import lru_cache


class Node:
    def __init__(self, key):
        self.key = key
        self.left = None
        self.right = None


def insert(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    elif key > node.key:
        node.right = insert(node.right, key)
    return node


def height(node):
    return 0 if node is None else 1 + max(height(node.left), height(node.right))


def count_between(node, low, high):
    if node is None:
        return 0
    if node.key < low:
        return count_between(node.right, low, high)
    if node.key > high:
        return count_between(node.left, low, high)
    return 1 + count_between(node.left, low, high) + count_between(node.right, low, high)


def search_tree(keys, ranges):
    root = None
    for key in keys:
        root = insert(root, key)
    return height(root), [count_between(root, low, high) for low, high in ranges]


def load_search_tree(rng, scale):
    starts = [rng.randrange(10**6) for _ in range(int(10_000 * scale))]
    keys = [rng.randrange(10**6) for _ in range(int(60_000 * scale))]
    return search_tree, (keys, [(start, start + int(1000 / scale)) for start in starts])


def queens(n):
    columns, rising, falling = set(), set(), set()

    def place(row):
        if row == n:
            return 1
        found = 0
        for column in range(n):
            if column in columns or row + column in rising or row - column in falling:
                continue
            columns.add(column)
            rising.add(row + column)
            falling.add(row - column)
            found += place(row + 1)
            columns.remove(column)
            rising.remove(row + column)
            falling.remove(row - column)
        return found

    return place(0)


def load_queens(rng, scale):
    return queens, (11 + round(math.log(scale, 5)),)


class DisjointSets:
    def __init__(self, count):
        self.parent = list(range(count))
        self.size = [1] * count

    def find(self, item):
        if self.parent[item] != item:
            self.parent[item] = self.find(self.parent[item])
        return self.parent[item]

    def union(self, a, b):
        a, b = self.find(a), self.find(b)
        if a == b:
            return False
        if self.size[a] < self.size[b]:
            a, b = b, a
        self.parent[b] = a
        self.size[a] += self.size[b]
        return True


def communities(people, friendships):
    sets = DisjointSets(people)
    redundant = 0
    for a, b in friendships:
        if not sets.union(a, b):
            redundant += 1
    sizes = [sets.size[person] for person in range(people) if sets.find(person) == person]
    return redundant, len(sizes), max(sizes)


def load_union_find(rng, scale):
    people = int(200_000 * scale)
    return communities, (people, [(rng.randrange(people), rng.randrange(people)) for _ in range(2 * people)])


def islands(chart):
    rows, columns = len(chart), len(chart[0])
    seen = set()
    areas = []
    for row in range(rows):
        for column in range(columns):
            if chart[row][column] != "#" or (row, column) in seen:
                continue
            seen.add((row, column))
            stack = [(row, column)]
            area = 0
            while stack:
                r, c = stack.pop()
                area += 1
                for nr, nc in ((r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)):
                    if 0 <= nr < rows and 0 <= nc < columns and chart[nr][nc] == "#" and (nr, nc) not in seen:
                        seen.add((nr, nc))
                        stack.append((nr, nc))
            areas.append(area)
    return len(areas), sorted(areas, reverse=True)[:10]


def load_flood_fill(rng, scale):
    side = int(600 * scale**0.5)
    return islands, (["".join("#" if rng.random() < 0.55 else "." for _ in range(side)) for _ in range(side)],)


class Vector:
    __slots__ = ("x", "y", "z")

    def __init__(self, x, y, z):
        self.x, self.y, self.z = x, y, z

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor, self.z * factor)

    def dot(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self):
        return self * (1.0 / math.sqrt(self.dot(self)))


@dataclass
class Sphere:
    centre: Vector
    radius: float
    shine: float

    def distance(self, origin, direction):
        offset = self.centre - origin
        along = offset.dot(direction)
        square = self.radius * self.radius - offset.dot(offset) + along * along
        if square < 0:
            return None
        distance = along - math.sqrt(square)
        return distance if distance > 1e-6 else None


def trace(spheres, light, origin, direction, depth):
    nearest, least = None, math.inf
    for sphere in spheres:
        distance = sphere.distance(origin, direction)
        if distance is not None and distance < least:
            nearest, least = sphere, distance
    if nearest is None:
        return 0.2 + 0.1 * direction.y
    point = origin + direction * least
    normal = (point - nearest.centre).unit()
    to_light = (light - point).unit()
    shaded = any(sphere.distance(point, to_light) is not None for sphere in spheres)
    colour = 0.1 if shaded else 0.1 + max(0.0, normal.dot(to_light))
    if depth > 0:
        bounced = direction - normal * (2.0 * direction.dot(normal))
        colour += nearest.shine * trace(spheres, light, point, bounced, depth - 1)
    return colour


def render(spheres, light, size):
    eye = Vector(0.0, 0.0, 0.0)
    return [
        [trace(spheres, light, eye, Vector(x / size - 0.5, 0.5 - y / size, 1.0).unit(), 3) for x in range(size)]
        for y in range(size)
    ]


def load_ray_tracer(rng, scale):
    centres = [Vector(rng.uniform(-3, 3), rng.uniform(-3, 3), rng.uniform(6, 10)) for _ in range(10)]
    spheres = [Sphere(centre, rng.uniform(0.6, 1.3), rng.uniform(0.2, 0.7)) for centre in centres]
    return render, (spheres, Vector(5.0, 8.0, -2.0), int(150 * scale**0.5))


def knapsack(items, capacity):
    @lru_cache(maxsize=None)  # noqa: UP033
    def best(index, room):
        if index == len(items):
            return 0
        weight, value = items[index]
        if weight > room:
            return best(index + 1, room)
        return max(best(index + 1, room), value + best(index + 1, room - weight))

    chosen, room = [], capacity
    for index, (weight, _) in enumerate(items):
        if best(index, room) != best(index + 1, room):
            chosen.append(index)
            room -= weight
    return best(0, capacity), chosen


def load_memoised_knapsack(rng, scale):
    items = [(rng.randint(1, int(120 * scale)), rng.randint(1, 500)) for _ in range(140)]
    return knapsack, (items, int(2500 * scale))


@dataclass
class Customer:
    arrived: float
    work: float


class Bank:
    def __init__(self, tellers):
        self.idle = tellers
        self.line = deque()
        self.events = []
        self.scheduled = 0
        self.waited = 0.0
        self.longest = 0

    def schedule(self, time, kind):
        self.scheduled += 1
        heapq.heappush(self.events, (time, self.scheduled, kind))

    def serve(self, now):
        while self.idle and self.line:
            customer = self.line.popleft()
            self.idle -= 1
            self.waited += now - customer.arrived
            self.schedule(now + customer.work, "departure")


def simulate(tellers, rate, closing, seed):
    rng = random.Random(seed)
    bank = Bank(tellers)
    bank.schedule(0.0, "arrival")
    served = 0
    while bank.events:
        now, _, kind = heapq.heappop(bank.events)
        if kind == "arrival":
            bank.line.append(Customer(now, rng.expovariate(1.0)))
            bank.longest = max(bank.longest, len(bank.line))
            if now < closing:
                bank.schedule(now + rng.expovariate(rate), "arrival")
        else:
            bank.idle += 1
            served += 1
        bank.serve(now)
    return served, bank.waited / served, bank.longest


def load_event_simulation(rng, scale):
    return simulate, (20, 18.5, 5000.0 * scale, 7)


def tokenize(text):
    tokens, position = [], 0
    while position < len(text):
        char = text[position]
        if char.isdigit():
            start = position
            while position < len(text) and text[position].isdigit():
                position += 1
            tokens.append(("number", int(text[start:position])))
            continue
        if char in "+-*()":
            tokens.append((char, 0))
        elif char != " ":
            raise ValueError(f"unexpected {char!r} at {position}")
        position += 1
    tokens.append(("end", 0))
    return tokens


class Calculator:
    MODULUS = 1_000_003

    def __init__(self, text):
        self.tokens = tokenize(text)
        self.position = 0

    def peek(self):
        return self.tokens[self.position][0]

    def take(self):
        self.position += 1
        return self.tokens[self.position - 1]

    def expression(self):
        value = self.term()
        while self.peek() in ("+", "-"):
            kind, _ = self.take()
            value = value + self.term() if kind == "+" else value - self.term()
        return value % self.MODULUS

    def term(self):
        value = self.factor()
        while self.peek() == "*":
            self.take()
            value = value * self.factor() % self.MODULUS
        return value

    def factor(self):
        kind, value = self.take()
        if kind == "(":
            value = self.expression()
            self.take()
        elif kind != "number":
            raise ValueError(f"unexpected {kind}")
        return value


def calculate(text):
    return [Calculator(line).expression() for line in text.splitlines()]


def load_parser(rng, scale):
    def formula(depth):
        if depth == 0 or rng.random() < 0.15:
            return str(rng.randrange(1000))
        text = f"{formula(depth - 1)} {rng.choice('+-*')} {formula(depth - 1)}"
        return f"({text})" if rng.random() < 0.5 else text

    return calculate, ("\n".join(formula(6) for _ in range(int(5000 * scale))),)


def commonest_words(lines, count):
    counts = Counter()
    for line in lines:
        for word in line.split():
            word = word.strip(".,;").lower()
            if len(word) > 2:
                counts[word] += 1
    return len(counts), sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:count]


def load_word_counts(rng, scale):
    words = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(1, 9))) for _ in range(int(10_000 * scale))]
    words = [rng.choice([word, word, word.title(), word + ",", word + "."]) for word in words * 2]
    stream = rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=int(700_000 * scale))
    return commonest_words, ([" ".join(stream[start : start + 12]) for start in range(0, len(stream), 12)], 20)


def divisor_records(limit):
    """The numbers with more divisors than any smaller one, by a sieve of smallest prime factors."""
    smallest = list(range(limit + 1))
    for prime in range(2, math.isqrt(limit) + 1):
        if smallest[prime] == prime:
            for multiple in range(prime * prime, limit + 1, prime):
                if smallest[multiple] == multiple:
                    smallest[multiple] = prime

    def exponents(number):
        while number > 1:
            prime, exponent = smallest[number], 0
            while number % prime == 0:
                number //= prime
                exponent += 1
            yield exponent

    records, most = [], 0
    for number in range(1, limit + 1):
        divisors = math.prod(exponent + 1 for exponent in exponents(number))
        if divisors > most:
            records.append(number)
            most = divisors
    return records


def load_sieve(rng, scale):
    return divisor_records, (int(300_000 * scale),)


PROGRAMS = {name.removeprefix("load_"): load for name, load in globals().copy().items() if name.startswith("load_")}


def build(name, scale=1):
    return PROGRAMS[name](random.Random(0), scale)
