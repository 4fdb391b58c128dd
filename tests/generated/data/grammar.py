"""What programs are made of. A program draws on the core and a few themes, so that it stays on one subject.

Each line is a kind and its templates, which `|` with two spaces on each side separates. `$i` is a hole for that kind:

    i  int       f  float     s  str        y  bytes     c  condition   l  list of ints   k  key
    t  pair      o  Node      v  Vec        e  Item      m  any number  j  int from the parameters p and q alone

A capital, as in `$I`, is a variable or a constant of that kind. `do` is a statement, `risk` one that often raises, `for`
a loop of a few turns, and `live` one that could go on for ever, and so burns fuel. `@i` is the loop's own variable.
`xs[#]` has an index that is in range. Nothing may double in size when it is repeated, and no NaN may get into a set,
whose order would then depend on addresses.
"""

# ruff: noqa: E501
LEAVES = {
    "i": ["a", "a", "b", "b", "n", "0", "1", "2", "3", "7", "-1", "-5"],
    "f": ["x", "x", "z", "0.5", "-1.25", "3.0"],
    "s": ["s", "s", "'ab'", "'c'", "''"],
    "y": ["data", "b'ab'", "b'1,2'"],
    "c": ["a < b", "a % 2", "flag", "b > n", "not flag"],
    "l": ["xs", "xs", "ys"],
    "k": ["a % 5", "b % 7"],
    "t": ["(a, b)", "pair"],
    "o": ["node"],
    "v": ["u", "w"],
    "e": ["item"],
    "m": ["m", "a", "x", "True", "0", "1.0"],
    "j": ["p", "p", "q", "1", "2", "5"],
}

CORE = r"""
i     $i + $i  |  $i - $i  |  $i + $I  |  $i * 3  |  $i * $i % 1009  |  $i // 3  |  $i % 7  |  -$i  |  abs($i)  |  $i & 15
i     min($i, $i)  |  max($i, $i)  |  $i if $c else $i  |  xs[#]  |  xs[#]  |  len(xs)  |  $i or $i
j     $j + $j  |  $j - $j  |  $j * 3  |  $j % 7  |  $j // 2  |  max($j, $j)  |  $j if p > q else $j  |  $j + SCALE
f     $f + $f  |  $f * 0.5  |  $f - $i % 9  |  $i % 100 / 4
s     str($i % 100)  |  words[#]
c     $i < $i  |  $i == $i  |  $i >= $i  |  $i % 3 == 0  |  $c and $c  |  $c or $c  |  not $c  |  0 <= $i < $i
l     [$i, $i]  |  xs[:3]
k     $i % 6
t     ($i, $i)
do    a = $i  |  b += $i  |  a, b = b, $i  |  log.append($i)  |  xs[#] = $i  |  if $c: a -= $i
risk  b = xs[$i]  |  a = $i // ($i % 4)  |  if $i % 5 == 0: raise Refused($i)  |  assert $c, $s
for   for @i in range(n):  |  for @i in range($i % 5):  |  for @i in range(n, 0, -2):  |  for @i in xs[:6]:
live  for @i in xs:  |  while $c:
"""

THEMES = {
    "lists": r"""
i     xs[-1]  |  xs[0]  |  sum($l)  |  max($l, default=0)  |  min(xs)  |  xs.count($i)  |  len($l)  |  xs.index(xs[#])  |  ys[#]
c     $i in $l  |  $i not in xs  |  $l == $l  |  $l < $l  |  xs is ys  |  bool($l)
l     $l[$i % 4:]  |  $l[:$i % 5]  |  $l[::-1]  |  $l[$i % 3::2]  |  $l[-3:-1]  |  $l + $l  |  [$i] * ($i % 4)  |  list($l)  |  xs.copy()
l     sorted($l)  |  list(reversed($l))  |  [*$l, $i]  |  list(range($i % 5))  |  $l[$i % 7:$i % 7 - 4:-1]
do    xs.append($i)  |  ys.append($i)  |  xs.insert($i % 9 - 4, $i)  |  xs.extend($l[:3])  |  xs += $l[:2]  |  xs.reverse()  |  xs.sort()
do    if len(xs) > 2: a = xs.pop()  |  if len(xs) > 2: b = xs.pop($i % len(xs))  |  if len(xs) > 2: del xs[#]  |  xs[#] += $i
do    if len(xs) > 2: xs.remove(xs[#])  |  xs[1:$i % 5] = $l[:3]  |  xs[1:4] = xs[1:4][::-1]  |  del xs[2:$i % 6]  |  del xs[1::3]
do    xs[::2] = xs[::2][::-1]  |  ys = $l[:8] + [$i]  |  ys = xs  |  xs, ys = ys, xs  |  xs[0], xs[-1] = xs[-1], xs[0]  |  log.append($l)
do    ys.clear()\nys.append($i)  |  if len(ys) < 5: ys *= 2  |  xs[:] = $l[:9] + [1]  |  a, *rest = xs\nb += len(rest)  |  if len(xs) < 6: xs.extend(xs)
risk  xs.remove($i)  |  a = xs.index($i, 1)  |  a = xs.pop($i)  |  xs[::2] = $l  |  a, b = $l  |  xs[$i] = 1  |  a = max($l[3:])
for   for @i in reversed(xs[:5]):  |  for @i, @ii in zip(xs[:5], ys):
live  for @i, @ii in enumerate(xs):  |  for @i in reversed(xs):  |  for @i, @ii in zip(xs, ys):  |  for @i in ys:  |  while len(xs) > 3:
""",
    "streams": r"""
i     sum(map(abs, $l))  |  functools.reduce(helper, $l[:4], $i)  |  max($l, key=abs, default=0)  |  forwarded(*$t)  |  forwarded($i, q=$i)
i     forwarded(*xs[:2], **{})  |  sum(p * q for p, q in itertools.combinations(xs[:4], 2))  |  next(filter(lambda p: p % 2, $l), $i)
f     abs(complex($f, $i % 5) * (1 - 2j) + $f)  |  (complex($f, 1) / complex(2, $f) - 1).imag  |  round($f, $i % 4)  |  float('%.2f' % $f)
f     (complex($f % 3, 0.5) ** 3).conjugate().real  |  math.dist(($f, 1), [$i % 9, $f])  |  math.fsum(p / 3 for p in $l)
s     ','.join(map(str, xs[:3]))  |  $s.strip('a')  |  '-'.join($s.split('b'))  |  '{:7.3f}{:<3}'.format($f, $i)
l     list(map(lambda p: p + $I, $l))  |  list(itertools.accumulate($l))  |  list(itertools.islice(chained($l), $i % 6))[:1]  |  list(descend($i % 4, $i))
l     sorted(descend($i % 3, $i))  |  [p - q for p, q in itertools.pairwise($l)]  |  list(map(helper, xs[:3], $l))  |  list(itertools.chain($l, xs[:2]))
do    a, b = map(int, ('%d %3d' % ($i % 99, $i % 7)).split())  |  log.append(dict(zip($l, xs)))  |  log.extend(descend(2, $i))  |  log.append(complex($f, 2) * $f)
risk  a, b = map(int, $s.split('b'))  |  log.append(list(zip(xs, $l, strict=True)))  |  a = forwarded(*$l)  |  x = abs(1j / ($i % 3))  |  x = float($s)
do    a, b = (p + $I for p in $t)  |  a, b = max(enumerate(xs), key=operator.itemgetter(1))  |  b = functools.partial(helper, $i)($i)
risk  a, b = (p * 2 for p in $l)  |  log.extend(map(lambda p: 7 // p, $l[:4]))
for   for @i, @ii in itertools.product(xs[:2], range(n % 3)):  |  for @i in descend($i % 3, $i):  |  for @i, @ii in enumerate(map(abs, xs[:4])):
for   for @i in relayed(xs[:3], $i):  |  for @i, @ii in itertools.permutations(xs[:3], 2):  |  for @i, @ii in zip(itertools.count($i), xs[:3]):
live  for @i in filter(None, xs):  |  for @i in relayed(xs, $i):  |  for @i in itertools.takewhile(lambda p: p != $I, xs):
""",
    "nested": r"""
i     grid[#][0]  |  grid[$i % len(grid)][$i % 3]  |  sum(map(sum, grid))  |  records[#]['size']  |  len(tuple($l))  |  mix(*grid[#])  |  $t[$i % 2]
i     mix($i, scale=2)  |  mix(*$t, **{'other': 1})  |  max(*grid[#])  |  hash($t) % 11
l     grid[#]  |  [row[0] for row in grid]  |  list($t)  |  [cell for row in grid[:3] for cell in row if cell > $I]
t     divmod($i, 7)  |  $t[::-1]  |  tuple(grid[#][:2])  |  min($t, $t)  |  ($t + $t)[1:3]
c     $t < $t  |  $t == $t  |  $i in $t  |  grid[0] is grid[-1]  |  $l in grid
do    grid[#][$i % 3] = $i  |  grid[#][1] += $i  |  grid[#].append($i)  |  grid.append([$i, $i, $i])  |  grid[#] = grid[#]  |  grid.sort()
do    grid = [list(row) for row in zip(*grid[:4], [1, 2, 3], [4, 5, 6])]  |  grid = [[$i] * 3] * 3  |  pair = $t  |  a, b = $t  |  log.append(tuple($l))
do    records.append({'size': $i, 'tags': [$s]})  |  records[#]['tags'].append($s)  |  records[#]['size'] += $i  |  log.append((grid[#], $t))
do    (a, b), z = $t, $f  |  grid.append(xs[:3] + [0, 0, 0])  |  log.append(log)  |  log.append($t)\nlog.append(pair)
do    match $l:\n    case []: a += 1\n    case [only]: b = only\n    case [first, *_, last]: a = first - last
risk  a, b, _ = grid[#]  |  a = records[#]['weight']  |  a = grid[$i % 5][$i % 5]  |  pair[0] = 1
for   for @l in grid[:4]:  |  for @i, @ii in ((0, 1), (1, 0), $t):  |  for @i, @ii, *_ in grid[:4]:
""",
    "dicts": r"""
k     $s  |  ($i % 3, $i % 2)  |  $i % 4 / 2  |  ($s, $i % 2)  |  $i % 9  |  $i % 3 == 0
i     table.get($k, 0)  |  table.get($k, $i)  |  len(table)  |  sum(table.values())  |  table.setdefault($k, $i)  |  table.pop($k, 0)  |  names.get($s, -1)
c     $k in table  |  $k not in table  |  $s in names  |  table.get($k) is None  |  table == names  |  $i in table.values()
l     list(table.values())  |  [value for key, value in table.items() if key != $K]  |  sorted(names.values())
do    table[$k] = $i  |  table[$k] = $i  |  key = $k\ntable[key] = table.get(key, 0) + 1  |  key = $k\nif key in table: del table[key]  |  names[$s] = $i
do    if table: log.append(table.popitem())  |  table.update({$k: $i, $k: $i})  |  table = {key: value + 1 for key, value in table.items()}
do    table = dict(zip($l, $l))  |  table |= names  |  table = {**table, $k: $i}  |  log.append(list(table))  |  log.append(table.copy())  |  log.append(table)
do    table = dict.fromkeys($l, $i)  |  if $c: table.clear()  |  if names: s = max(names, key=names.get)  |  if table: del table[next(iter(table))]
do    log.append(sorted(names.items()))  |  names.update(extra=$i)  |  log.append(list(reversed(table.items())))
risk  a = table[$k]  |  del table[$k]  |  table[$k] += 1  |  a = names.pop($s)  |  table[xs] = 1
for   for @k, @i in list(table.items())[:6]:  |  for @s in sorted(names)[:5]:
live  for @k in table:  |  for @k, @i in table.items():  |  for @i in table.values():  |  for @s, @i in names.items():
""",
    "counting": r"""
k     $s  |  ($i % 3, $s)  |  $i % 9
i     counts[$k]  |  totals[$k]  |  len(groups[$k])  |  len(groups)  |  counts.total()  |  max(counts.values(), default=0)  |  len(Counter($l))
c     $k in counts  |  $k in groups  |  totals[$k] > $i
l     groups[$k]  |  [count for _, count in counts.most_common(3)]  |  sorted(totals.values())
do    counts[$k] += 1  |  counts[$k] -= $i % 3  |  counts.update($l)  |  counts.update($s)  |  totals[$k] += $i  |  groups[$k].append($i)  |  del counts[$k]
do    counts = counts + Counter($l)  |  counts.subtract($l)  |  log.append(counts.most_common(2))  |  groups.pop($k, None)  |  log.append(dict(totals))
do    links[$k][$k] += $f  |  groups[$k] = ys  |  groups.setdefault($k, []).extend($l[:2])
risk  del groups[$k]  |  a = groups[$k][0]  |  a = totals.pop($k)
for   for @k, @i in counts.most_common(4):
live  for @k, @l in groups.items():  |  for @k in counts:  |  for @k, @i in totals.items():
""",
    "sets": r"""
k     $i  |  ($i % 4, $i % 4)  |  $s  |  $i % 8 / 2  |  $i % 64 * 8  |  Cell($i % 3, $i % 3)  |  frozenset($l[:2])
i     len(seen)  |  len(set($l))  |  sum(marks)  |  len(marks & set($l))  |  min(marks, default=0)  |  next(iter(marks), 0)
c     $k in seen  |  $k not in seen  |  $i in marks  |  marks <= set($l)  |  marks.isdisjoint($l)  |  $i in {1, 2, 5}  |  marks == seen
l     list(marks)  |  sorted(marks)  |  list(set($l))  |  list(marks - {$i})  |  list({each % 11 for each in $l})  |  list(marks ^ {$i, $i})
do    seen.add($k)  |  seen.add($k)  |  marks.add($i)  |  marks.add($i % 40)  |  marks.discard($i % 9)  |  seen.discard($k)  |  if marks: a = marks.pop()
do    marks.update($l)  |  marks |= {$i, $i}  |  marks -= set($l)  |  marks = marks.union($l)  |  marks &= set(range(20))  |  log.append(list(seen))
do    key = $k\nif key not in seen:\n    seen.add(key)\n    log.append(key)  |  seen = marks.copy()  |  if $c: seen.clear()
risk  marks.remove($i % 9)  |  seen.remove($k)  |  a = marks.pop()  |  seen.add($l)
for   for @i in list(marks)[:6]:
live  for @i in marks:  |  for @k in seen:
""",
    "queues": r"""
i     len(queue)  |  queue[0]  |  queue[-1]  |  queue[#]  |  sum(window)  |  heap[0][0]  |  bisect.bisect_left(ranks, $i)  |  bisect.bisect(ranks, $i, 1)
i     bisect.bisect_right(ranks, $i, key=abs)  |  heapq.heappushpop(ranks, $i)  |  queue.count($i)
c     $i in queue  |  bool(window)  |  heap[0] < $t
l     list(queue)  |  list(window)  |  heapq.nsmallest(3, $l)  |  heapq.nlargest(2, $l, key=abs)  |  list(heapq.merge(ranks[:4], sorted($l)))
do    queue.append($i)  |  queue.appendleft($i)  |  if len(queue) > 1: a = queue.popleft()  |  if len(queue) > 1: b = queue.pop()  |  queue.rotate($i % 5 - 2)
do    window.append($i)  |  window.extendleft($l)  |  queue.extend($l[:3])  |  queue[#] = $i  |  queue.reverse()  |  queue.insert($i % 4, $i)
do    heapq.heappush(heap, $t)  |  heapq.heappush(heap, ($i, $i))  |  if len(heap) > 1: a, b = heapq.heappop(heap)  |  log.append(heapq.heapreplace(heap, $t))
do    heapq.heapify(xs)  |  heapq.heappush(xs, $i)  |  if len(xs) > 1: a = heapq.heappop(xs)  |  bisect.insort(ranks, $i)  |  bisect.insort_left(xs, $i)
do    heapq.heappush(nodes, Node($i))  |  if len(nodes) > 1: node = heapq.heappop(nodes)  |  heapq.heappush(events, ($f, $i, $s))  |  if events: x, a, s = heapq.heappop(events)
risk  a = window.popleft()  |  queue.remove($i)  |  a = queue[$i]  |  x, a, s = heapq.heappop(events)  |  heapq.heappush(heap, ($i % 2, None))
live  for @i in queue:  |  for @i in window:  |  while len(queue) > 1:\n    @i = queue.popleft()  |  while len(heap) > 1:\n    @i, @ii = heapq.heappop(heap)
""",
    "sorting": r"""
l     sorted($l, reverse=$c)  |  sorted($l, key=lambda p: p % 3)  |  sorted($l, key=lambda p: (p % 2, -p))  |  sorted($l, key=abs, reverse=True)  |  sorted($l, key=str)
l     sorted(range(len(xs)), key=xs.__getitem__)  |  [each.value for each in sorted(nodes)]  |  sorted($l, key=closure)
i     max(xs, key=lambda p: p % 5)  |  min(enumerate(xs), key=operator.itemgetter(1))[0]  |  min(nodes).value
s     max(words, key=len)  |  min(words)  |  sorted(words)[0]
do    xs.sort(key=lambda p: (p * $I) % 7)  |  xs.sort(reverse=True)  |  words.sort(key=len)  |  words.sort()  |  fs.sort()  |  fs.append($f)  |  xs.append($i)
do    nodes.sort(key=operator.attrgetter('value'))  |  items.sort()  |  log.append(sorted(zip(words, xs)))  |  items.sort(key=lambda each: (each.colour.value, each.name))
do    xs.sort(key=functools.cmp_to_key(lambda p, q: q % 4 - p % 4))  |  x = max(fs)  |  z = min(fs)
risk  xs.sort(key=lambda p: 12 // p)  |  log.append(sorted([$i, $s]))  |  ys.sort(key=lambda p: ys.append(1) or p)
for   for @i in sorted($l)[:5]:
""",
    "numpy": r"""
i     labels[#]  |  labels[#]  |  labels[1:].sum()  |  np.argmax(matrix[#])  |  reals[::-1].argmin()  |  np.abs($i)  |  np.maximum($i, 2)  |  np.int64($i % 99)
i     source.integers(1, 9)  |  source.choice(labels)  |  source.choice(3, p=[0.2, 0.3, 0.5])  |  source.choice(5, 2, replace=False)[1]  |  row.size
f     reals[#]  |  reals[#]  |  matrix[#][0]  |  matrix[-1, $i % 3]  |  row[#]  |  row.max()  |  np.mean($l)  |  np.median(reals[1:])  |  sum(row)  |  min(row)
f     np.exp(-abs($f))  |  np.hypot($f, $i)  |  np.sqrt($f)  |  round($f, 1)  |  np.float32($f)  |  max($f, 0)  |  np.clip($f, -1, 1)  |  np.hypot(*row[:2])
f     source.random()  |  source.normal($f, 2)  |  $f % 3  |  reals[#] ** 2  |  reals[#].item()  |  np.dot(row, row)  |  (row - $f).sum()
c     $f < $f  |  np.isnan($f)  |  $i in labels  |  row.any()  |  (row > $f).all()  |  (labels[#], $i) < $t  |  row is matrix[0]
l     labels.tolist()  |  list(labels[::2])  |  sorted(labels)  |  [each + 1 for each in reversed(labels)]
k     labels[#]  |  (labels[#], $i % 2)  |  tuple(labels[:2])
t     matrix.shape  |  tuple(labels[-2:])
do    reals[#] = $f  |  labels[#] = $i % 50  |  matrix[#][1] += $f  |  row[#] *= 0.5  |  row = matrix[#]  |  row = matrix[:, $i % 3]  |  row = reals[$i % 2:]
do    x, z, _ = matrix[#]  |  matrix[#] = $f, $f, 0.5  |  matrix[#] = matrix[0]  |  reals[1::2] = $f  |  reals[1:] = reals[:-1]  |  x += $f  |  z = min(z, $f)
do    log.append(row)  |  log.append(tuple(row))  |  log.append($f)  |  table[$k] = $i  |  seen.add($k)  |  heapq.heappush(events, ($f, $i, $s))  |  log.append(np.array($l))
do    row = row.copy()  |  row = row * 0.5 + $f  |  matrix[#] -= 1  |  log.append(sorted(zip(labels, reals)))  |  log.append(np.zeros($i % 12))
risk  x = reals[$i]  |  x, z = row  |  labels[#] = $f  |  x = matrix[$t]  |  a = source.integers($i)  |  x = reals[$i % 9:].max()  |  matrix[#] = row
for   for @f in row[:4]:  |  for @i, @f in zip(labels[:5], reals):  |  for @f, @ff, _ in matrix[:3]:  |  for @i, @ii in np.ndindex(2, n % 3):
live  for @i in labels:  |  for @i, row in enumerate(matrix):
""",
    "buffers": r"""
i     buffer[#]  |  packed[#]  |  len(buffer)  |  sum(packed)  |  int.from_bytes($y[:9], 'little')  |  $y.count(b'a')  |  $y.find(b',')  |  len($y)  |  data[#]
f     doubles[#]  |  sum(doubles)
y     bytes(buffer[:6])  |  $y[1:$i % 6]  |  $y + $y  |  $s.encode()  |  ($i % 65536).to_bytes(2, 'big')  |  bytes([$i % 256])  |  $y.upper()  |  b'-'.join($y.split(b','))
s     $y.hex()[:8]  |  $y.decode('latin-1')
c     $y == $y  |  $y < $y  |  $y.startswith(b'a')  |  $i % 256 in buffer  |  b'a' in $y
l     list($y)  |  packed.tolist()  |  list(packed[1:4])
k     $y
do    buffer.append($i % 256)  |  buffer[#] = $i & 255  |  buffer[#] ^= 85  |  buffer += $y[:3]  |  buffer[1:3] = $y[:3]  |  if len(buffer) > 2: a = buffer.pop()
do    packed.append($i % 1000)  |  packed[#] = $i % 100  |  doubles[#] += $f  |  doubles.append($i % 50)  |  packed.reverse()  |  data = $y[:12] + b'.'  |  log.append($y)
do    if len(packed) > 2: del packed[#]  |  packed.extend([1, $i % 9])  |  table[$k] = $i  |  buffer.reverse()
risk  buffer.append($i)  |  packed[#] = $i * 1000  |  packed.append($f)  |  s = $y.decode()  |  a = int($y)  |  a = data[$i]  |  buffer[$i] = 0
for   for @i in $y[:6]:
live  for @i in buffer:  |  for @i in packed:  |  for @f in doubles:
""",
    "text": r"""
s     $s + $s  |  $s[:$i % 5]  |  $s[::-1]  |  $s[1:]  |  text[#]  |  text[$i % 9:$i % 13]  |  $s.upper()  |  $s.lower()  |  $s.strip()  |  $s.strip('a,')  |  $s * ($i % 3)
s     $s.replace('a', 'xy')  |  chr(97 + $i % 26)  |  chr($i % 2000 + 32)  |  f'{a}:{s}'  |  f'{x:.2f}|{b:>4}|{s!r}'  |  '%s-%d' % ($s, $i)  |  '{}/{}'.format($i, $s)
s     ','.join(words[:3])  |  ''.join(sorted($s))  |  ' '.join(map(str, $l[:3]))  |  $s.partition(',')[2]  |  $s.zfill(4)  |  $s.title()  |  repr($f)  |  max($s, $s)
i     len($s)  |  ord(text[#])  |  text.find($s)  |  $s.count('a')  |  int(str($i % 1000))  |  len(text.split())  |  hash($s) % 5  |  $s.rfind('b')  |  int('1' + str($i % 2), 2)
f     float(str($i % 100) + '.5')
c     $s == $s  |  $s < $s  |  $s in text  |  $s.isdigit()  |  $s.isalpha()  |  $s.startswith($s)  |  $s.endswith(('a', 'b'))  |  text[#] in 'abc'  |  $s in words  |  text[#] == ' '  |  $s.isspace()
do    s = $s[:12]  |  s += text[#]  |  words.append($s[:9])  |  words[#] = $s[:9]  |  log.append($s)  |  log.append($s.split(','))  |  print($s, $i)  |  print($f, end=';')
do    names[$s] = $i  |  key = $s\nnames[key] = names.get(key, 0) + 1  |  if s.isdecimal(): a += int(s)  |  log.append(text.split($s or None, 2))
risk  a = int($s)  |  x = float($s)  |  s = $s[$i % 6]  |  a = text.index($s)  |  s, _ = $s.split(',')  |  a = ord($s)  |  s = $s + $i
for   for @s in text[:8]:  |  for @s in text.split()[:5]:  |  for @i, @s in enumerate($s[:6]):  |  for @s in text.split(',')[:4]:  |  for @s in text.splitlines():
live  for @s in words:
""",
    "random": r"""
i     random.randrange(10)  |  random.randint(-3, $i % 9)  |  random.choice(xs)  |  rng.randrange(1, 100, 3)  |  rng.getrandbits(5)  |  rng.getrandbits(70)  |  rng.randint(0, 2**40)  |  rng.choice($l + [0])
f     random.random()  |  rng.random()  |  rng.uniform(-1, $f)  |  random.gauss(0, 1)  |  rng.gauss($f, 2.0)  |  rng.expovariate(2.0)  |  rng.normalvariate(0, 1)  |  rng.triangular()
c     random.random() < 0.5  |  rng.random() < $f
l     rng.sample(range(20), 3)  |  random.choices(xs, k=2)  |  rng.choices([1, 2, 3], [5, 1, 2], k=3)
s     rng.choice(words)  |  random.choice('abc')
do    random.shuffle(xs)  |  rng.shuffle(words)  |  x += $f  |  log.append($f)  |  if $c: random.seed($i % 9)  |  rng = random.Random($i % 99)  |  log.append($l)
do    state = rng.getstate()\na = $i\nrng.setstate(state)
risk  a = rng.randrange($i % 3)  |  a = random.choice(xs[4:])  |  log.append(rng.sample(xs, 5))
""",
    "nodes": r"""
o     nodes[#]  |  nodes[#]  |  Node($i)  |  Node($i, $o)  |  Heavy($i)  |  $o.next or $o  |  $o if $c else $o  |  max(nodes, key=Node.score)  |  Node(next=node, value=$i)
i     $o.value  |  $o.value  |  $o.score()  |  $o.score(extra=$i)  |  $o.double  |  $o.bonus  |  getattr($o, 'weight', 0)  |  sum(each.value for each in nodes)  |  ring[$i]  |  ring($i)
c     $o.next is None  |  $o is $o  |  isinstance($o, Heavy)  |  $o < $o  |  $o in nodes  |  type($o) is Node  |  hasattr($o, 'mark')  |  $i in ring  |  $o != $o
l     [each.score() for each in nodes[:5]]
do    node = $o  |  node = Node($i, node)  |  $o.value = $i  |  $o.value += $i  |  $o.next = $o  |  $o.next = None  |  nodes.append($o)  |  nodes[#] = $o  |  $o.double = $i
do    if node.next is not None: node = node.next  |  log.append($o)  |  $o.mark = $s  |  $o.bonus = $i % 5  |  ring[$i] += $i  |  if len(nodes) > 1: node = nodes.pop()
do    other = Node($i)\nalias = other\nalias.value += 1\nif $c: log.append(other)\nb += other.value  |  other = Node($i)\nother.next = Node($i, other)\nif $c: node = other
do    method = $o.score\na = method($i)  |  node.next, node.left = node.left, node.next  |  log.append(dict(vars(Node($i))))  |  owners[$o] = $i
risk  a = $o.next.value  |  node = $o.next.next or node  |  a = $o.weight  |  del $o.mark  |  a = $o.score(1, 2)  |  node = Node()
for   for @o in nodes[:5]:
live  for @o in nodes:  |  link = $o\nwhile link is not None:\n    @o, link = link, link.next
""",
    "values": r"""
v     Vec($f, $f)  |  $v + $v  |  $v * $f  |  0.5 * $v  |  -$v  |  Vec.diagonal($f)  |  vecs[#]  |  $v if $c else $v  |  sum(vecs[:3], u)
f     $v.x  |  $v.y  |  $v.dot($v)  |  Vec.half($f)  |  sum($v)
e     Item($i)  |  Item($i, $s, COLOURS[$i % 3])  |  items[#]  |  replace($e, size=$i)  |  Item(size=$i, parts=ys)  |  min(items)
i     $e.size  |  $e.colour.value  |  len($e.parts)  |  Pair($i, $i).high  |  Cell($i, 2).row  |  Pair(*$t).low
s     $e.name  |  $e.colour.name
t     Pair($i, $i)  |  Pair(*$t)._replace(low=$i)  |  Pair(high=$i, low=$i)
c     $v == $v  |  bool($v)  |  $e == $e  |  $e < $e  |  $e.colour is Colour.RED  |  $e.colour != Colour.BLUE  |  Cell($i, 1) == Cell($i, 1)  |  $t < $t
k     $e.colour  |  Cell($i % 3, 0)  |  Pair($i % 2, 1)
do    u = $v  |  u += $v  |  w -= $v  |  w = u  |  $v.x = $f  |  x, z = $v  |  vecs.append($v)  |  vecs[#] -= $v  |  item = $e  |  items.append($e)  |  $e.size += $i  |  $e.parts.append($i)
do    $e.colour = Colour($i % 3)  |  pair = $t  |  a, b = $t  |  log.append($t)  |  table[$k] = $i  |  log.append($v)  |  print(item.size, pair, u)
do    match $e:\n    case Item(size=0): a += 1\n    case Item(size, colour=Colour.GREEN): b = size\n    case _: a -= 1
risk  u = $v * $v  |  $v.z = 1.0  |  Cell(1, 2).row = $i  |  item.colour = Colour($i % 5)  |  x = Vec.__new__(Vec).x  |  item.colour = Colour[$s]
for   for @v in vecs[:4]:  |  for @e in items[:4]:  |  for @k in Colour:
""",
    "functions": r"""
i     closure($i)  |  bump($i)  |  counter()  |  (lambda p, q=$i: $j)($i)  |  COUNT  |  SCALE  |  helper($i, $i)  |  helper(q=$i, p=$i)  |  noted($i)  |  steps[#]($i)  |  functools.reduce(helper, $l[:4], 0)
i     functools.partial(helper, $i)($i)  |  (b := $i)
l     list(map(closure, $l))  |  list(filter(lambda p: p > a, $l))  |  [each() for each in [lambda: q + a for q in range(3)]]
do    bump($i)  |  COUNT += $i  |  HISTORY.append($i)  |  counter = make_counter($i)  |  steps.append(lambda p, q=$i: $j)  |  steps[#] = closure  |  noted($i)
do    if $c: SCALE = $i % 5  |  MEMO[$k] = $l  |  kept = closure  |  kept = make_counter($i)  |  def inner(p):\n    nonlocal b\n    b += p\n    return b\na = inner($i) + inner(1)
risk  a = helper($i)  |  if $c: late = $i\na += late  |  a = checked($i)  |  late = 1\nif $c: del late\nb += (lambda: late)()  |  a = missing_global
""",
    "generators": r"""
i     sum(p * 2 for p in $l)  |  sum(1 for p in $l if p > $I)  |  next(stream, -1)  |  next((p for p in $l if p % 2), 0)  |  sum(produce($i % 5, $i))  |  max((p - q for p, q in zip(xs, ys)), default=0)
i     next(cursor, 0)  |  math.prod(p % 5 + 1 for p in $l[:5])  |  echo.send($i)
c     any(p > $I for p in $l)  |  all(p % 3 for p in $l)  |  $i in produce(4, $i)
l     [$j for p, q in enumerate($l)]  |  [p for p in $l if p % 2]  |  [$j for p in range(3) for q in range(p)]  |  list(produce($i % 5, $i))  |  list(chained($l))  |  list(itertools.accumulate($l))
l     list(itertools.islice(stream, 2))  |  [p - q for p, q in itertools.pairwise($l)]  |  list(itertools.chain($l, $l))  |  [node.value for node in walk(root)]  |  list(guarded($l, log))
do    stream = produce($i % 6, $i)  |  cursor = iter(xs)  |  log.append($l)  |  ys = $l[:8] + [0]  |  kept = produce(3, $i)  |  kept = (p + a for p in xs)  |  stream.close()  |  xs.append($i)
do    log.append({p: q for p, q in zip($l, $l)})  |  kept = enumerate(xs)  |  kept = cursor  |  xs.extend(produce(2, $i))
risk  a = next(stream)  |  a = sum(12 // p for p in $l)  |  a, b = produce($i % 4, 1)  |  stream.throw(Refused($i))  |  log.append(list(zip(xs, ys, strict=True)))  |  a = sum(checked(p) for p in $l)
for   for @i in produce($i % 5, $i):  |  for @i, @ii in itertools.product(range(2), $l[:2]):  |  for @i, @ii in itertools.combinations($l[:4], 2):  |  for @o in walk(root):
live  for @i in stream:  |  for @i in cursor:  |  for @i in (p + 1 for p in xs):  |  for @i in chained(xs):
""",
    "recursion": r"""
i     descend($i % 7, $i)  |  ping($i % 9, $i)  |  cached($i % 12)  |  memoised($i % 12, MEMO)  |  height(root)  |  find(parents, $i % 8)  |  subsets(xs[:5], $i % 20, [], log)  |  extremes($l + [0])[1]  |  search($i % 4)
i     fill(grid, $i % 3, $i % 3)  |  weigh(nest($i % 4, $i))  |  sum(each.value for each in walk(root))
l     merge_sort($l[:8])  |  [each.value for each in walk(root)]
t     extremes($l + [1])
c     holds(root, $i)
do    root = insert(root, $i % 50)  |  root = insert(root, $i % 50)  |  root = mirror(root)  |  parents[find(parents, $i % 8)] = find(parents, $i % 8)  |  log.append(nest($i % 3, $i))  |  pair = $t
do    root = grow($i % 4, $i)  |  a = $i  |  log.append($l)  |  log.append(cached.cache_info()[:2])  |  if $c: cached.cache_clear()
do    if a % 16 == 5:\n    try: b = runaway(a)\n    except RecursionError: log.append('too deep')
risk  a = unwind($i % 5, $i, log)  |  a = root.left.right.value
""",
    "numbers": r"""
i     $i * 6364136223846793005  |  $i + 9223372036854775800  |  -9223372036854775807 - $i % 3  |  $i << $i % 70  |  $i >> $i % 70  |  ($i % 99) ** ($i % 14)  |  $i ^ $i  |  $i | $i  |  ~$i
i     ($i * 1103515245 + 12345) % 2**31  |  $i * 11400714819323198485 & 2**64 - 1  |  $i // ($i or 1)  |  $i % ($i or -3)  |  $i.bit_length()  |  pow($i, 5, 1009)  |  math.gcd($i, $i)  |  math.isqrt(abs($i))
i     ($i < $i) + ($i < $i)  |  int($i % 1000 * 0.37)  |  round($i % 100 / 8)  |  $i * $i % 2**61
f     $f * $f  |  $f / ($f or 2.0)  |  -$f  |  abs($f)  |  fs[#]  |  min($f, $f)  |  max($f, $f)  |  $f // 0.75  |  $f % -2.5  |  math.sqrt(abs($f))  |  $f * 0.0  |  -0.0  |  math.inf  |  $f * 1e308  |  sum(fs)
f     $i / ($i or 3)  |  float($i % 2**70)  |  round($f, 1)  |  $f if $c else math.nan
m     $m + $m  |  $m - $m  |  $m * 2  |  $i if $c else $f  |  $i < $i  |  max($m, $m)  |  min($m, $m)  |  $m or $m  |  $m and $m  |  -$m  |  abs($m)  |  $m // 2  |  $m % 3  |  $i  |  $f  |  sum([$m, $m])  |  flag & ($i > 0)
c     $f < $f  |  $f == $f  |  $f != $f  |  not $f >= $f  |  $m == $m  |  $m <= $m  |  $i < $f  |  bool($m)  |  math.isnan($f)  |  isinstance($m, int)  |  type(m) is bool  |  2**53 + $i % 3 == 2.0**53  |  x in fs
do    x = $f  |  z += $f  |  m = $m  |  m = $m  |  m += $m  |  log.append($m)  |  fs.append($f)  |  fs[#] = $m  |  a = $i  |  b = $i  |  table[$m] = $i  |  if $c: m = $f  |  log.append(divmod($m, 4))
risk  a = int($f)  |  x = $f / $m  |  x = math.sqrt($f)  |  a = math.floor($f)  |  a = 1 << $i % 5 - 1  |  x = float($i << 1000)  |  a = xs[$m]  |  m = $m % $m
for   for @f in fs[:5]:  |  for @m in (1, 2.5, True):  |  for @i in range(2**63 - 2, 2**63 + 1):
""",
}

#: The clauses of compound statements.
BRANCHES = [["if $c:"], ["if $c:", "else:"], ["if $c:", "elif $c:", "else:"]]
_ERRORS = "(LookupError, ValueError, ArithmeticError, TypeError, AttributeError)"
HANDLERS = [
    ["try:", "except Exception as error:\n    log.append(repr(error))"],
    ["try:", "except Exception as error:\n    log.append(error)"],
    ["try:", f"except {_ERRORS}:"],
    ["try:", "except LookupError:", "except Exception:", "else:"],
    ["try:", f"except {_ERRORS}:", "finally:"],
    ["try:", "except Exception as error:\n    if $c: raise Refused(a) from error"],
    ["try:", "except Exception:\n    if $c: raise"],
    ["try:", "finally:"],
    ["with ring:"],
]

#: How each local starts, if the program names it. One may use those after it.
LOCALS = {
    "row": "row = matrix[0]",
    "search": "def search(p):\n    nonlocal b\n    q = b % 9\n    b += 1\n    return q if p <= 0 else search(p - 1) + search(p - 2) + $j",
    "closure": "def closure(p):\n    q = a\n    return $j",
    "bump": "def bump(p):\n    nonlocal a\n    q = a\n    a = $j\n    return q",
    "steps": "steps = [abs, lambda p: p + n]",
    "counter": "counter = make_counter(n)",
    "stream": "stream = produce(n, 1)",
    "cursor": "cursor = iter(xs)",
    "echo": "echo = accumulator(n)\nnext(echo)",
    "heap": "heap = [(0, n)]",
    "events": "events = []",
    "ranks": "ranks = [0, 2, n + 2]",
    "window": "window = deque(maxlen=3)",
    "counts": "counts = Counter()",
    "totals": "totals = defaultdict(int)",
    "links": "links = defaultdict(Counter)",
    "owners": "owners = {}",
    "seen": "seen = set()",
    "parents": "parents = list(range(8))",
    "records": "records = [{'size': p, 'tags': []} for p in range(3)]",
    "doubles": "doubles = array('d', [0.5, n])",
    "ring": "ring = Ring(4)",
    "node": "node = Node(n)",
    "item": "item = Item(n)",
    "u": "u = Vec(1.0, -2.0)",
    "w": "w = Vec(0.5, n / 2)",
    "pair": "pair = 1, n",
    "kept": "kept = None",
    "z": "z = 0.25",
    "m": "m = 0",
    "s": "s = 'a'",
    "log": "log = []",
    "fuel": "fuel = 60",
    "a": "a = 1",
    "b": "b = n",
}

#: The functions of a program's module, if it names them. One may use those after it.
FUNCTIONS = r"""
def forwarded(*values, **named):
    return helper(*values, **named) + len(named)

def descend(count, q):
    p = count
    if count > 0:
        yield from descend(count - 1, $j)
        HISTORY.append(p)
        yield $j
        yield from descend(count - 2, q)

def relayed(values, q):
    yield from values
    yield from (p + q for p in range(2))

def helper(p, q):
    if $j > $j:
        return $j
    return $j

def noted(p, q=3):
    global COUNT
    COUNT += 1
    HISTORY.append($j)
    return COUNT

def make_counter(q):
    def count(p=1):
        nonlocal q
        q = $j
        return q
    return count

def chained(values):
    yield from values
    last = yield from produce(2, 1)
    yield last

def produce(count, q):
    for p in range(count):
        if $j != 2:
            yield $j
    return count

def accumulator(q):
    while True:
        p = yield q
        q = $j

def guarded(values, notes):
    try:
        for q, p in enumerate(values[:5]):
            yield $j
    finally:
        notes.append('closed')

def walk(tree):
    if tree is not None:
        yield from walk(tree.left)
        yield tree
        yield from walk(tree.right)

def descend(p, q):
    if p <= 1:
        return $j
    return descend(p - 1, $j) + descend(p - 2, q)

def ping(p, q):
    return q if p <= 0 else pong(p - 1, $j)

def pong(p, q):
    return $j if p <= 0 else 1 + ping(p - 1, $j)

@functools.lru_cache(maxsize=$size)
def cached(p, q=1):
    return $j if p < 2 else cached(p - 1) + cached(p - 2)

def memoised(p, memo, q=2):
    if (p, q) not in memo:
        memo[p, q] = $j if p < 2 else memoised(p - 1, memo) - memoised(p // 2, memo)
    return memo[p, q]

def height(tree):
    return 0 if tree is None else 1 + max(height(tree.left), height(tree.right))

def holds(tree, value):
    return tree is not None and (tree.value == value or holds(tree.left if value < tree.value else tree.right, value))

def insert(tree, value):
    if tree is None:
        return Node(value)
    if value < tree.value:
        tree.left = insert(tree.left, value)
    elif value > tree.value:
        tree.right = insert(tree.right, value)
    return tree

def mirror(tree):
    if tree:
        tree.left, tree.right = mirror(tree.right), mirror(tree.left)
    return tree

def grow(p, q):
    tree = Node($j)
    if p > 0:
        tree.left, tree.right = grow(p - 1, $j), grow(p - 2, q)
    return tree

def find(sets, p):
    if sets[p] != p:
        sets[p] = find(sets, sets[p])
    return sets[p]

def subsets(values, room, chosen, found):
    if not values:
        if room == 0 and len(found) < 9:
            found.append(chosen[:])
        return room == 0
    chosen.append(values[0])
    count = subsets(values[1:], room - values[0], chosen, found)
    chosen.pop()
    return count + subsets(values[1:], room, chosen, found)

def extremes(values):
    if len(values) == 1:
        return values[0], values[0]
    (p, high), (low, q) = extremes(values[::2]), extremes(values[1::2])
    return min(p, low), max(q, high)

def merge_sort(values):
    if len(values) < 2:
        return values
    left, right, merged = merge_sort(values[::2]), merge_sort(values[1::2]), []
    while left and right:
        merged.append((left if left[0] <= right[0] else right).pop(0))
    return merged + left + right

def fill(cells, p, q):
    if not (0 <= p < len(cells) and 0 <= q < 3) or cells[p][q] <= 0:
        return 0
    cells[p][q] = 0
    return 1 + sum(fill(cells, p + down, q + across) for down, across in ((0, 1), (1, 0), (0, -1), (-1, 0)))

def nest(p, q):
    return q if p <= 0 else [nest(p - 1, $j), (p, nest(p - 2, q))]

def weigh(tree):
    return sum(weigh(each) for each in tree) if isinstance(tree, (list, tuple)) else tree

def runaway(p):
    return runaway(p + 1) + 1

def unwind(p, q, notes):
    try:
        return checked(q) if p <= 0 else unwind(p - 1, $j, notes) + 1
    finally:
        notes.append(p)

def checked(p):
    if p % 4 == 3:
        raise Refused(f'{p} is refused')
    return p
"""

#: What the caller may change between two calls, and the word in a program that makes it matter.
DISTURBANCES = {
    "SCALE = 2.5": "SCALE",
    "SCALE = 2**62": "SCALE",
    "COUNT = 0.5": "COUNT",
    "HISTORY = deque()": "HISTORY",
    "Node.bonus = 4": "bonus|score",
    "Node.score = lambda self, extra=0: extra - self.value": "score",
    "Node.double = 6": "double",
    "Node.weight = property(lambda self: 5, lambda self, value: None)": "weight|Heavy",
    "Node.__bool__ = lambda self: self.value != 3": "Node|root",
    "Vec.__add__ = lambda self, other: Vec(self.x - other.x, other.y)": "Vec",
    "helper = lambda p, q: p - q": "helper",
    "helper.__code__ = (lambda p, q: q - p).__code__": "helper",
    "mix.__defaults__ = (9,)": "mix",
    "abs = lambda value: value if value > 0 else 1 - value": "abs",
    "len = lambda values: values.__len__()": "len",
}
