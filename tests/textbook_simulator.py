"""A simulator of one-way tapes that shares no code with tmagent, and machines to run on it."""

BLANK = "⊔"


def simulate(delta, start, text, left_end, max_steps=5000):
    """Return the verdict, and the state, head and tape before each step and after the last."""
    tape = list(text) or [BLANK]
    state = start
    head = 0
    history = []
    while True:
        history.append((state, head, "".join(tape).rstrip(BLANK)))
        if state in ("qaccept", "qreject"):
            return state[1:], history
        action = delta.get((state, tape[head]))
        if action is None or (action[2] == "L" and head == 0 and left_end == "reject"):
            return "reject", history
        if len(history) > max_steps:
            return "limit", history
        state, tape[head], move = action
        head = max(0, head + {"L": -1, "S": 0, "R": 1}[move])
        tape += [BLANK] * (head + 1 - len(tape))


def parse_delta(text):
    """Read `state symbols next write move` entries, where a write of `=` keeps the symbol."""
    delta = {}
    for entry in text.split(";"):
        state, symbols, target, write, move = entry.split()
        for symbol in symbols:
            delta[state, symbol] = target, symbol if write == "=" else write, move
    return delta


POWER_OF_TWO = parse_delta(
    """q1 0 q2 ⊔ R; q1 x⊔ qreject = R; q2 0 q3 x R; q2 x q2 = R; q2 ⊔ qaccept = R;
    q3 0 q4 = R; q3 x q3 = R; q3 ⊔ q5 = L; q4 0 q3 x R; q4 x q4 = R; q4 ⊔ qreject = R;
    q5 0x q5 = L; q5 ⊔ q2 = R"""
)
EQUAL_WORDS = parse_delta(
    """q1 0 q2 x R; q1 1 q3 x R; q1 # q8 = R; q2 01 q2 = R; q2 # q4 = R; q3 01 q3 = R;
    q3 # q5 = R; q4 x q4 = R; q4 0 q6 x L; q5 x q5 = R; q5 1 q6 x L; q6 01x q6 = L;
    q6 # q7 = L; q7 01 q7 = L; q7 x q1 = R; q8 x q8 = R; q8 ⊔ qaccept = R"""
)
# Its first move is to the left, from the first cell: on a two-way tape it would find no rule.
DISTINCT_ELEMENTS = parse_delta(
    """q1 # mark = L; q1 ⊔ qaccept = R; mark # seek I R;
    seek 01 seek = R; seek # back J L; seek ⊔ done = L; back 01oi#J back = L; back I take = R;
    take oi take = R; take 0 with0 o R; take 1 with1 i R; take #J with_end = S;
    with0 01# with0 = R; with0 J is0 = R; with1 01# with1 = R; with1 J is1 = R;
    with_end 01# with_end = R; with_end J is_end = R;
    is0 oi is0 = R; is0 0 back o L; is0 1#⊔ undo = L;
    is1 oi is1 = R; is1 1 back i L; is1 0#⊔ undo = L;
    is_end oi is_end = R; is_end 01 undo = L; is_end #⊔ qreject = R;
    undo o undo 0 L; undo i undo 1 L; undo 01#J undo = L; undo I skip = R;
    skip 01# skip = R; skip J seek # R; done 01# done = L; done I next # R;
    next 01 next = R; next # seek I R; next ⊔ qaccept = R"""
)
