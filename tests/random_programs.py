"""Seeded random Python programs, and the result that CPython gives for a program.

Each program records the result or the exception class of many small computations, and returns the
log. Operands are usually of the right type and sometimes not, so that errors are exercised too.
"""

import random
import textwrap
import warnings

EXCEPTION_NAMES = [
    "ZeroDivisionError",
    "IndexError",
    "KeyError",
    "ValueError",
    "TypeError",
    "AttributeError",
    "UnboundLocalError",
    "StopIteration",
    "RuntimeError",
    "AssertionError",
]

# Around the limits of a limb (4096) and of a word (2 ** 24).
BOUNDARY_INTEGERS = [4095, 4096, 2**23, 2**24 - 1, 2**24, 2**24 + 1, 2**25, 2**36 - 1, 2**36, 10**9]
STRINGS = [
    "",
    "a",
    " ",
    "ab",
    "aXa b",
    "  x y\tz\n",
    "12",
    "-0_7 ",
    "it's",
    'A"b\\',
    "a,b,,c",
    "aaa",
]
FORMAT_SPECIFICATIONS = [
    "5",
    "<4",
    "^7",
    "*>6",
    "05",
    "+",
    ",",
    "#x",
    "08b",
    "_b",
    ".2",
    "=+07,",
    "s",
]

# In a template, I is an int, N a small int, S a str, L a list, T a tuple, D a dict, E a set,
# B a bool, Q any iterable and A any value.
TEMPLATES = {
    "I": """
        (I + I); (I - I); (I * I); (I // I); (I % I); (I & I); (I | I); (I ^ I); (-I); (~I); abs(I)
        (I << N); (I >> N); (N ** abs(N)); pow(I, abs(N), I); divmod(I, I)[N]; len(Q); sum(L); B
        min(I, I); max(L); min(L, key=abs, default=I); max(I, I, I); int(S); int(str(I)); ord(S)
        int(S, 16); L[N]; T[N]; D[N]; D.get(N, I); L.pop(); L.pop(N); L.index(N); L.count(N)
        S.find(S); S.rfind(S, N); S.count(S); S.index(S, N, N); D.pop(N); D.setdefault(N, I)
        (I if B else I); (I or I); (I and I); round(I, N); (I).bit_length(); next(iter(L))
        sum(x * x for x in L if x != N); range(N, N, N)[N]; (lambda x, y=I: x - y)(I); (I + 1)
        """,
    "S": """
        (S + S); (S * N); S[N]; S[N:N]; S[::N]; S[N:N:N]; str(A); repr(A); S.upper(); S.title()
        S.strip(); S.lstrip(S); S.rstrip(S); S.replace(S, S); S.replace(S, S, N); S.join(Q)
        S.join(map(str, L)); S.swapcase(); S.capitalize(); S.zfill(N); S.center(N + 4, S); hex(I)
        S.ljust(N); bin(I); chr(N + 70); f"{(A)}-{(A)!r}"; format(I, F); format(S, F); max(S)
        "{1}{0:>3}".format(I, S); ("%3d|%-4s|%03x" % (I, A, I)); S.removeprefix(S); S.lower()
        S.partition(S)[N]; "".join(reversed(S)); S.removesuffix(S); S.rpartition(S)[N]
        """,
    "L": """
        [I, I, I]; (L + L); (L * N); L[N:N]; L[N::N]; L[::-1]; sorted(L); list(T); list(D); L.copy()
        sorted(L, key=lambda x: x % 3, reverse=B); [x + I for x in L]; [x for x in L if x > I]
        list(range(N, N, N)); list(map(abs, L)); list(filter(None, L)); list(reversed(L)); sorted(E)
        [*L, I, *T]; list(D.values()); [x * y for x, y in zip(L, T)]; list(set(range(N, N * 9, 7)))
        [i + x for i, x in enumerate(L, N)]; [x for _ in range(N) for x in T]
        """,
    "T": "(I, I); tuple(L); (T + T); T[N:]; (T * N); divmod(I, I); tuple(x for x in L)",
    "D": """
        {N: I, N: I}; {x: I for x in L}; dict(zip(L, L)); (D | D); D.copy(); dict(enumerate(L))
        dict.fromkeys(L, I); {**D, True: I}
        """,
    "E": "{N, N}; set(L); (E | E); (E & E); (E - E); (E ^ E); {x % 5 for x in L}; E.union(L)",
    "B": """
        (I < I); (I <= I < I); (I == I); (A == A); (A != A); (S < S); (L >= L); (T > T); (E <= E)
        (N in Q); (S in S); (N not in (1, 2)); (not A); bool(A); any(L); all(x > N for x in L)
        S.isdigit(); S.isalpha(); S.islower(); S.isspace(); S.isalnum(); S.startswith(S); (B & B)
        S.endswith((S, S), N); isinstance(A, (int, str)); (A is None); E.isdisjoint(L); (B or B)
        (type(I) == int); S.istitle(); (N in range(N, N, 2))
        """,
    "A": """
        I; S; L; T; D; B; None; [A, A]; (A,); {S: A}; S.split(); S.split(S); S.split(None, N)
        S.rsplit(S, N); S.splitlines(); list(zip(Q, Q, Q)); list(D.items()); list(enumerate(Q))
        sorted(S); D.popitem(); sorted([T, T, T]); list(zip(*[L, T]))
        """,
    "Q": "L; S; T; D; range(N); L",
}
STATEMENT_TEMPLATES = """
    number = I; number += I; number //= I; text = S; text += S; items = L; alias = items; items += T
    items.append(I); alias.append(N); items[N] = I; items[N] += I; items[N:N] = L; del items[N]
    items[::N] = L; del items[N:N:N]; items.insert(N, I); items.remove(N); items.sort(reverse=B)
    items.reverse(); alias.extend(T); table[N] = I; table[N] -= I; del table[N]; table.update(D)
    members.add(N); members.discard(N); members.remove(N); members |= E; members -= E; assert B
    number, other = other, I; number, *items = L; number, other = T; log.append(A); del other
    items[N], items[N] = items[N], items[N]; log.append(str(A)); other = helper(I, scale=N)
    """
VARIABLES = {"I": ["number", "other"], "S": ["text"], "L": ["items", "alias"]}
VARIABLES |= {"D": ["table"], "E": ["members"]}

PROGRAM_START = """\
def main(text):
    log = []
    number, other = 7, -3
    alias = items = [3, -1, 4, 1]
    table, members = {1: 2, 0: 5}, {1, 2}

    def helper(value, scale=2):
        nonlocal number
        number += 1
        return value // scale

"""


def split_templates(text):
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


class ProgramGenerator:
    """Generates one program for each seed."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def generate_program(self, statement_count):
        body = ""
        for _ in range(statement_count):
            body += f"try:\n{self.generate_block(2, False, 1)}"
            for name in EXCEPTION_NAMES:
                body += f"except {name}:\n    log.append({EXCEPTION_NAMES.index(name)})\n"
        body += "return str([log, number, text, items, alias, table, sorted(members)])\n"
        return PROGRAM_START + textwrap.indent(body, "    ")

    def generate_block(self, depth, is_in_loop, statement_count=2):
        statements = [self.generate_statement(depth, is_in_loop) for _ in range(statement_count)]
        return textwrap.indent("".join(statements), "    ")

    def generate_statement(self, depth, is_in_loop):
        choice = self.random.random()
        if is_in_loop and choice < 0.15:
            return self.fill_template("if B: ", 1) + self.random.choice(["break\n", "continue\n"])
        if choice < 0.45:
            return self.fill_template("log.append(str(A))\n", 3)
        if depth == 0 or choice < 0.8:
            template = self.random.choice(split_templates(STATEMENT_TEMPLATES))
            return self.fill_template(template, 2) + "\n"
        header, *clauses = self.random.choice(
            [
                ("if B:", "else:"),
                ("for other in tuple(L)[:4]:", "else:"),
                ("for other in range(N, N):",),
                ("try:", "except (LookupError, ValueError):", "else:"),
                ("try:", "except ArithmeticError:", "finally:"),
            ]
        )
        text = self.fill_template(header, 1) + "\n"
        text += self.generate_block(depth - 1, is_in_loop or header.startswith("for"))
        for clause in clauses:
            text += f"{clause}\n{self.generate_block(depth - 1, is_in_loop, 1)}"
        return text

    def fill_template(self, template, depth):
        """Replace each capital letter that stands alone in `template` with an expression."""
        text = ""
        for before, letter, after in zip(
            f" {template}", template, f"{template[1:]} ", strict=False
        ):
            is_placeholder = letter.isupper() and not before.isalpha() and not after.isalpha()
            text += self.generate_expression(letter, depth) if is_placeholder else letter
        return text

    def generate_expression(self, kind, depth):
        if kind == "N":
            return f"({self.random.randint(-3, 5)})"
        if kind == "F":
            return repr(self.random.choice(FORMAT_SPECIFICATIONS))
        if kind in "ISLT" and self.random.random() < 0.015:
            return self.random.choice(["None", "(1, 2)", "True", "[2]"])  # probably the wrong type
        if kind in "AQ" and depth <= 0:
            kind = self.random.choice("ISLTDB" if kind == "A" else "SLT")
        if kind not in "AQ" and (depth <= 0 or self.random.random() < 0.2):
            return self.generate_leaf(kind)
        template = self.random.choice(split_templates(TEMPLATES[kind]))
        return self.fill_template(template, depth - 1)

    def generate_leaf(self, kind):
        if kind in VARIABLES and self.random.random() < 0.35:
            return self.random.choice(VARIABLES[kind])
        numbers = [self.random.randint(-3, 9) for _ in range(self.random.randint(0, 5))]
        values = {
            "I": self.generate_integer(),
            "S": self.random.choice(STRINGS),
            "L": numbers,
            "T": tuple(numbers[:3]),
            "D": dict(enumerate(numbers)),
            "B": self.random.random() < 0.5,
        }
        return f"set({numbers})" if kind == "E" else f"({values[kind]!r})"

    def generate_integer(self):
        magnitudes = [
            self.random.randint(0, 9),
            self.random.randint(0, 300),
            self.random.choice(BOUNDARY_INTEGERS),
            self.random.getrandbits(self.random.randint(1, 70)),
        ]
        return self.random.choice(magnitudes) * self.random.choice([1, 1, -1])


def run_under_cpython(source, text=""):
    """Return the final state and the output that the compiled `source` must have on `text`."""
    namespace = {"__name__": "program"}
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(source, namespace)
        result = namespace["main"](text)
    except Exception as error:
        return type(error).__name__, None
    if isinstance(result, bool):
        return "accept" if result else "reject", ""
    return "accept", result
