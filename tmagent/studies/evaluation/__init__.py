"""A language model as the agent's engine, scored step by step against the reference interpreter."""

from tmagent.client import CallCapError, Endpoint
from tmagent.studies.evaluation.evaluation import Evaluation
from tmagent.studies.evaluation.modes import History, HistoryStep
from tmagent.studies.evaluation.proof import ModelProof
from tmagent.studies.evaluation.rewards import score_replies
from tmagent.studies.evaluation.scores import Row, Trial
from tmagent.studies.evaluation.study import ModelCall
from tmagent.studies.evaluation.training_rows import iter_context_rows, iter_run_rows

__all__ = [
    "CallCapError",
    "Endpoint",
    "Evaluation",
    "History",
    "HistoryStep",
    "ModelCall",
    "ModelProof",
    "Row",
    "Trial",
    "iter_context_rows",
    "iter_run_rows",
    "score_replies",
]
