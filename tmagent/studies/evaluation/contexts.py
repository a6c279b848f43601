"""Every six-token prompt that an agent can send, with its right step."""

from collections.abc import Iterator
from typing import NamedTuple

from tmagent.agent import prepare_program
from tmagent.compiler.schema import Action, Context
from tmagent.errors import InputError, check_limit
from tmagent.machine.model import Machine
from tmagent.studies.evaluation.modes import Mode, RuleDisplay, check_rule_display
from tmagent.studies.evaluation.prompt_builder import PromptBuilder
from tmagent.studies.evaluation.study import Prompt
from tmagent.studies.evaluation.tasks import check_deterministic
from tmagent.verification.contexts import ContextSpace

MAX_CONTEXTS = 1_000_000


class ContextPrompt(NamedTuple):
    """A prompt, one of the contexts that produce it, and the right step."""

    prompt: Prompt
    context: Context
    expected: Action


def iter_context_prompts(machine: Machine, rules: RuleDisplay) -> Iterator[ContextPrompt]:
    """Yield each distinct prompt of the mode `retrieval`, for inputs over the machine's alphabet.

    The contexts are those on which `verify` checks compiled weights: every state that is not
    final, with any symbols around the heads. The prompts come from the `PromptBuilder` that runs
    use, and in this mode it reads nothing but the context.

    Raises:
        InputError: The machine is nondeterministic, calls an oracle, or has too many contexts.
    """
    check_rule_display(rules)
    check_deterministic(machine)
    if machine.queries:
        raise InputError(
            f"{machine.name} calls an oracle, so its prompts hold the whole query tape and cannot "
            "be enumerated",
            hint="use `tmagent eval` or `tmagent dataset` on inputs",
        )
    program = prepare_program(machine)
    machine = program.machine  # a one-way tape is now expressed by rules
    space = ContextSpace(program)
    check_limit(f"{machine.name} has", space.count, "six-token contexts", MAX_CONTEXTS)
    builder = PromptBuilder(machine, "", Mode("retrieval"), rules)
    seen_texts = set()
    for context, expected in space.iter_examples():
        prompt = builder.build_prompt(context)
        if prompt.text not in seen_texts:
            seen_texts.add(prompt.text)
            yield ContextPrompt(prompt, context, expected)
