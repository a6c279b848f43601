# The public face of this package, for type checkers and editors as well as for `__init__.py`.

# Single runs.
from .agent import Agent as Agent
from .launch import reopen as reopen
from .launch import resume as resume
from .launch import run as run
from .launch import start as start
from .loading import MachineSource as MachineSource
from .loading import prepare_program as prepare_program
from .result import Loop as Loop
from .result import Result as Result

# isort: split
# Observing a run.
from .environment import trim_blanks as trim_blanks
from .events import Access as Access
from .events import Observer as Observer
from .events import Step as Step
from .events import Steps as Steps
from .inspection import Inspection as Inspection
from .layout import TAPE_COLUMNS as TAPE_COLUMNS
from .layout import Int64Array as Int64Array
from .runtime.stepper import jit_compile_if as jit_compile_if

# isort: split
# The environment's decisions, for code that replays or verifies them.
from .refill import get_refill_offset as get_refill_offset
from .refill import needs_refill as needs_refill

# isort: split
# Oracles, including other machines.
from .oracle_calls import open_bound_oracles as open_bound_oracles
from .oracle_calls import open_text_oracle as open_text_oracle

# isort: split
# Many short runs on one kernel.
from .batch.many import run_inputs as run_inputs
from .batch.many import run_many as run_many
from .batch.plan import build_plan as build_plan
from .batch.runner import MAX_BATCHED_STEPS as MAX_BATCHED_STEPS
from .batch.runner import MIN_RUNS_TO_COMPILE as MIN_RUNS_TO_COMPILE
from .batch.runner import BatchResults as BatchResults
from .batch.runner import run_on_shared_kernel as run_on_shared_kernel
