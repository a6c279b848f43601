"""`tmagent test` on a course site's zip of 100 submissions, with marks and feedback."""

import json
import random
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import tmagent
from benchmarks.timing import prepare_command, print_table

_SUBMISSION_COUNT = 100

# Decides w#w. There are 3,280 inputs of up to 7 symbols.
_SOLUTION = """\
input-alphabet: 0 1 '#'
compare: verdicts
accept: yes
start 0 -> have0 x R
start 1 -> have1 x R
start '#' -> rest '#' R
have0 0|1 -> have0 * R
have0 '#' -> match0 '#' R
have1 0|1 -> have1 * R
have1 '#' -> match1 '#' R
match0 x -> match0 x R
match0 0 -> back x L
match1 x -> match1 x R
match1 1 -> back x L
back x -> back x L
back '#' -> rewind '#' L
rewind 0|1 -> rewind * L
rewind x -> start x R
rest x -> rest x R
rest _ -> yes _ R
"""
# On every input, this widens a block of marks forever and never repeats a configuration.
_ENDLESS_MACHINE = """\
accept: yes
right * -> right * R
right _ -> left x L
left * -> left * L
left _ -> right x R
"""


def _mutate_solution(solution: tmagent.Machine, rng: random.Random) -> tmagent.Machine:
    """Return `solution` with up to three changed rules, and up to six more states."""
    rules = list(solution.rules)
    for index in rng.sample(range(len(rules)), rng.randrange(4)):
        rule = rules[index]
        mutants = [
            rule._replace(next=rng.choice(solution.states)),
            rule._replace(write=(rng.choice(solution.alphabet),)),
            rule._replace(move=("L" if rule.move == ("R",) else "R",)),
        ]
        rules[index] = rng.choice(mutants)
    start = solution.start
    for number in range(rng.randrange(4)):
        rules.append(tmagent.Rule(f"out{number}", (None,), f"in{number}", (None,), ("R",)))
        rules.append(tmagent.Rule(f"in{number}", (None,), start, (None,), ("L",)))
        start = f"out{number}"
    return solution.replace(rules=rules, start=start)


def _add_second_tape(machine: tmagent.Machine) -> tmagent.Machine:
    rules = [
        tmagent.Rule(state, (*read, "_"), target, (*write, "_"), (*move, "S"))
        for state, read, target, write, move in machine.rules
    ]
    return machine.replace(tapes=2, rules=rules)


def _generate_upload(number: int, rng: random.Random) -> tuple[str, str | bytes]:
    """Return the file name and content of one student's upload."""
    machine = _mutate_solution(tmagent.parse(_SOLUTION), rng)
    match number % 50:
        case 0:
            return "hw3.pdf", b"%PDF\xff" + rng.randbytes(100_000)
        case 1:
            return "hw3.tm", _ENDLESS_MACHINE
        case 2:
            return "hw3.tm", tmagent.write_tm(machine).replace("->", "=>")
        case 3 | 4:
            return "hw3.tm", tmagent.write_tm(_add_second_tape(machine))
        case 5 | 6 | 7:
            rules = [*machine.rules, machine.rules[0]._replace(next="rest")]
            machine = machine.replace(rules=rules, nondeterministic=True)
            return "hw3.jff", tmagent.write_jflap(machine)
    if number % 3 == 0:
        return "hw3.jff", tmagent.write_jflap(machine)
    if number % 3 == 1:
        return "hw3.yaml", tmagent.write_turingmachine_io(machine)
    return "hw3.tm", tmagent.write_tm(machine)


def measure_grading(seed: int) -> None:
    """Print the time that the class takes, and how many of its submissions had each status."""
    rng = random.Random(seed)
    Path("solution.tm").write_text(_SOLUTION, encoding="utf-8")
    with ZipFile("class.zip", "w", ZIP_DEFLATED) as archive:
        for number in range(_SUBMISSION_COUNT):
            name, content = _generate_upload(number, rng)
            archive.writestr(f"student{number}_{number}_{1000 + number}_{name}", content)
    arguments = "test class.zip --against solution.tm --feedback feedback"
    prepare_command(f"{arguments} -o grades.json")()
    summary = json.loads(Path("grades.json").read_text(encoding="utf-8"))["summary"]
    usage = prepare_command(f"{arguments} -o grades.csv")()
    keys = "machines", "passed", "failed", "error", "flagged", "cases"
    print_table(
        ["Seconds", *keys], [[f"{usage.seconds:.1f}", *(f"{summary[key]:,}" for key in keys)]]
    )
