"""python -m benchmarks [SECTION...] [--seed N]"""

import argparse
import contextlib
import tempfile
import warnings

from benchmarks import commands, grading, lists, steps
from tmagent import TmagentWarning

SECTIONS = {
    "six_tokens": steps.measure_six_tokens,
    "programs": steps.measure_programs,
    "rivals": steps.measure_runtimes,
    "windows": steps.measure_windows,
    "backends": steps.measure_backends,
    "commands": commands.measure_commands,
    "start_up": commands.measure_start_up,
    "overheads": commands.measure_overheads,
    "lists": lists.measure_lists,
    "grading": grading.measure_grading,
}

parser = argparse.ArgumentParser(description="Time tmagent, and print Markdown tables.")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}")
parser.add_argument("--seed", type=int, default=0, help="for the random machines and graphs")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - SECTIONS.keys():
    parser.error(f"no section {unknown.pop()!r}")
warnings.simplefilter("ignore", TmagentWarning)  # random machines have unreachable states
with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
    for name in arguments.sections or SECTIONS:
        print(f"## {name}\n", flush=True)
        SECTIONS[name](arguments.seed)
