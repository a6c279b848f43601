"""Fixed-depth transformers that solve problems by calling oracles."""

from tmagent.controllers.arithmetic import Arithmetic, Reading, embed_numbers, evaluate
from tmagent.controllers.connectivity import stcon, stcon_model
from tmagent.controllers.dialogue import ControllerPass, Solution
from tmagent.controllers.graphs import load_graph
from tmagent.controllers.looped import block_oracle, fold, run_looped, split
from tmagent.controllers.optimization import Optimum, clique, maximize, maximize_model
from tmagent.controllers.search import search_with_geq
from tmagent.controllers.unrolling import Unrolling, transformer_step, unroll, unroll_model

__all__ = [
    "Arithmetic",
    "ControllerPass",
    "Optimum",
    "Reading",
    "Solution",
    "Unrolling",
    "block_oracle",
    "clique",
    "embed_numbers",
    "evaluate",
    "fold",
    "load_graph",
    "maximize",
    "maximize_model",
    "run_looped",
    "search_with_geq",
    "split",
    "stcon",
    "stcon_model",
    "transformer_step",
    "unroll",
    "unroll_model",
]
