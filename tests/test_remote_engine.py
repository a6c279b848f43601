"""`RemoteEngine` against a mock server. Real servers are in test_llama_runtimes.py."""

import pytest
from model_server import ModelServer

import tmagent
from tmagent.engines.remote import RemoteEngine
from tmagent.errors import EndpointError

pytest.importorskip("openai")


def run_with_reply(text, **options):
    """Run binary_inc on a server that always replies `text`. Return the result and the requests."""
    with ModelServer() as server:
        server.model = lambda _: (200, {"choices": [{"text": text, "finish_reason": "stop"}]})
        result = tmagent.run("binary_inc", "11", engine=RemoteEngine(server.url), **options)
    return result, server.requests


def test_a_wrong_step_is_not_corrected():
    reply = ", write 0 R, state carry\nstep 2, cell 1, read 1, write _ S, state done"
    result, [request] = run_with_reply(reply + "\nstep 3, cell 1, read _", window=2)
    assert (result.verdict, result.steps, result.tapes) == ("accept", 2, [["0"]])
    assert request["prompt"].count("\nrule ") == 6 and request["max_tokens"] == 10


def test_six_tokens_send_only_the_rule_that_was_retrieved():
    result, [request] = run_with_reply(", stop")
    assert (result.verdict, result.steps) == ("reject", 0)
    assert request["prompt"].count("\nrule ") == 1


@pytest.mark.parametrize(
    "text", ["", "Sure! This is a Turing machine.", ", write 7 R, state right"]
)
def test_reply_without_a_step_is_reported_as_another_model(text):
    with pytest.raises(EndpointError, match="serves another model"):
        run_with_reply(text)


def test_lazy_policy_sends_at_most_four_stop_strings_for_one_tape():
    result, [request] = run_with_reply(", stop, trim 8", window=2, policy="lazy")
    assert result.verdict == "reject"
    assert len(request["stop"]) == 4
