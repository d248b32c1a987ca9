"""Users' functions, made from text: some only read fields, and some do all that would show a lack."""

# ruff: noqa: E501

import operator
from functools import partial

FIELDS = ["n", "kind", "tags", "sometimes", "never"]
#: Each reads the fields A and B, and no others.
READING = [
    "lambda r: r[A]",
    "lambda r: r.get(A)",
    "lambda r: r.get(A, 0)",
    "lambda r: r.get(A, [])",
    "lambda r: r.get(A, r.get(B))",
    "lambda r: A in r",
    "lambda r: A not in r or r[B]",
    "lambda r: (r['n'], r.get(A))",
    "lambda r: int(r['n']) % 7 == 0",
    "lambda r: int(r['n']) % 3",
    "lambda r: 1 / (int(r['n']) % 11)",
    "lambda r: r['kind'] == 'a'",
    "lambda r: {'n': r['n'], 'kind': r.get(A)}",
    "lambda r: [r.get(A) for _ in range(2)]",
    "lambda r: any(r.get(A) == each for each in ('a', 1))",
    "lambda r: seen.append(r.get(A))",
    "lambda r: r['tags'].append('changed') or int(r['n']) % 5 == 0",
    "lambda r, other=1: (other, r.get(A))",
    "lambda r: f\"{r['n']}{r.get(A)}\"",
    "def f(r):\n    try:\n        return r[A]\n    except KeyError:\n        return r.get(B)",
    "def f(r):\n    x = r['n']\n    y = r.get(A)\n    return x, y",
    "def f(r):\n    def inner():\n        return r.get(A)\n    return inner()",
    "operator.itemgetter(A)",
    "operator.itemgetter('n', A)",
    "partial(lambda first, r: (first, r.get(A)), 1)",
    "class F:\n    def __call__(self, r):\n        return r.get(A)\nf = F()",
    "class F:\n    def read(self, r):\n        return r.get(A)\nf = F().read",
]
#: Each could tell a narrowed record from a whole one.
PRYING = [
    "lambda r: r",
    "lambda r: len(r)",
    "lambda r: list(r)",
    "lambda r: seen.append(r)",
    "lambda r: r if int(r['n']) % 2 else r.get(A)",
    "lambda r: r.get(A) or r",
    "lambda r: r.get(A, r)",
    "lambda r: r.pop(A, None)",
    "lambda r: r.update(n=1) or True",
    "lambda r: {**r, 'more': 1}",
    "lambda r: r[A if int(r['n']) % 2 else B]",
    "lambda r: r.get(A if int(r['n']) % 2 else B)",
    "lambda r: r.get('ki' + ending)",
    "lambda r: r.get('ki' + ending, 0)",
    "lambda r: r.get('kind!'[:end], 0)",
    "lambda r: r.get('kind!'.strip('!'))",
    "lambda r: r.get(ending[:0] or A)",
    "lambda r: r.get(*('kind', 0))",
    "lambda r: [(A if int(r['n']) % 2 else B) in r, str(1)]",
    "lambda r: A in (r if int(r['n']) % 2 else {})",
    "lambda r: [({} if int(r['n']) % 2 else r).get(A), str(1)]",
    "lambda r: [r.get(name) for name in (A, B)]",
    "lambda r: [r for _ in range(1)]",
    "lambda r: (lambda: r)()",
    "lambda r: r.keys() >= {A}",
    "lambda r: bool(r)",
    "lambda r: f'{r}'",
    "lambda r: locals()['r']",
    "lambda r: eval('r')",
    "lambda r: seen.append('x == @r.get(1)')",
    "lambda r: (alias := r).get(A) or len(alias)",
    "lambda *args: args[0].get(A)",
    "operator.methodcaller('get', A)",
    "def f(r):\n    alias = r\n    return sorted(alias)",
    "def f(r):\n    r[A] = 5\n    return r['n']",
    "def f(r):\n    r['n'] += r['n']\n    return True",
    "def f(r):\n    del r[A]\n    return True",
    "def f(r):\n    get = r.get\n    return get(A)",
    "def f(r):\n    r = dict(r)\n    return r[A]",
    "def f(r):\n    a, r = r, 1\n    return a",
    "def f(r):\n    for name in r:\n        seen.append(name)",
    "def f(r):\n    match r:\n        case {'sometimes': value}:\n            return value",
    "def f(r):\n    class Inner:\n        size = len(r)\n    return Inner.size",
    "def f(r):\n    raise ValueError(r)",
]


def made(text, seen, a="n", b="kind"):
    source = text.replace("A", repr(a)).replace("B", repr(b))
    names = {"seen": seen, "operator": operator, "partial": partial, "ending": "nd", "end": 4}
    exec(source if source.startswith(("def", "class")) else f"f = {source}", names)
    return names["f"]


def any_text(chance):
    text = chance.choice(READING if chance.random() < 0.8 else PRYING)
    return text, chance.choice(FIELDS), chance.choice(FIELDS)
