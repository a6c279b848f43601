"""A chat endpoint on loopback, and a simulated model that knows only its prompt.

The model shares no code with tmagent, so it shows that a prompt holds all that an answer needs.
It counts words as tokens.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _ToolCallNeeded(Exception):
    """The model must call a tool first. The arguments are its name and the query."""


def answer_correctly(request, memory_steps=None):
    """Return the right reply to any kind of prompt, or the tool call that must come first.

    With `memory_steps`, the model ignores all but that many steps of a history.
    """
    messages = request["messages"]
    tool_results = [message["content"] for message in messages if message["role"] == "tool"]
    simulation = _Simulation(messages[0]["content"], tool_results)
    try:
        if "left" in simulation.fields:
            return simulation.step_from_six_tokens()
        if "cells_left" in simulation.fields:
            return simulation.step_from_window()
        if "current" in simulation.fields:
            return simulation.step_from_history(memory_steps)
        return simulation.run_to_end()
    except _ToolCallNeeded as call:
        return build_tool_call(request, *call.args)


def answer_messages(messages, memory_steps=None):
    """Return the right reply as text: the same model, as a function for `Evaluation`."""
    return json.dumps(answer_correctly({"messages": messages}, memory_steps))


def build_tool_call(request, name, query):
    function = {"name": name, "arguments": json.dumps({"query": query})}
    calls = [{"id": f"c{len(request['messages'])}", "type": "function", "function": function}]
    body = build_completion(request, None, "tool_calls")
    body["choices"][0]["message"] |= {"role": "assistant", "tool_calls": calls}
    return 200, body


def count_tokens(request):
    return sum(len((message["content"] or "").split()) for message in request["messages"])


def build_completion(request, content, finish_reason="stop", reply_tokens=9):
    return {
        "choices": [{"message": {"content": content}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": count_tokens(request), "completion_tokens": reply_tokens},
    }


def _as_list(value):
    return value if isinstance(value, list) else [value]


class _Simulation:
    """The machine and its configuration, as far as one prompt shows them."""

    def __init__(self, prompt, tool_results):
        self.prompt = prompt
        self.tool_results = tool_results
        self.fields = {}
        for label, value in re.findall(r"(?m)^(\w+): (.*)$", prompt):
            self.fields.setdefault(label, []).append(json.loads(value))
        self.blank = self._read_value_after("The blank is ")
        self.rules = [rule for rule in self.fields["rule"] if rule]
        has_tools = "call its tool" in prompt
        self.tools = self._read_value_after("the next step: ") if has_tools else {}
        current = self.fields.get("current", [{}])[0]
        self.state = current.get("state")
        self.read = _as_list(current.get("read"))

    def step_from_six_tokens(self):
        [input], [left], [right] = (self.fields[label] for label in ("input", "left", "right"))
        sides = zip(_as_list(left), _as_list(right), strict=True)
        self._load_cells(
            [{-1: left, 1: input if right is None else right} for left, right in sides]
        )
        return self._take_step()

    def step_from_window(self):
        sides = [self.fields[label][0] for label in ("cells_left", "cells_right")]
        sides = zip(*(side if len(self.read) > 1 else [side] for side in sides), strict=True)
        self._load_cells(
            [dict(enumerate([*left, None, *right], -len(left))) for left, right in sides]
        )
        stop_states = self._read_value_after("these states from another: ")
        steps = []
        for _ in range(self._read_value_after("Take the next ")):
            previous_state = self.state
            steps.append(self._take_step())
            if self.state is None or (self.state in stop_states and self.state != previous_state):
                break
        return {"steps": steps}

    def step_from_history(self, memory_steps):
        self._load_input(len(self.read))
        previous_state = None
        lines = re.findall(r"(?m)^(step|tool): (.*)$", self.prompt)
        if memory_steps is not None:
            lines = lines[max(0, len(lines) - memory_steps) :]
        for label, value in lines:
            line = json.loads(value)
            if label == "tool":
                self.tapes[-1] = dict(enumerate(line["answer"], line["first_cell"]))
                continue
            writes = zip(self.tapes, _as_list(line["cell"]), _as_list(line["write"]), strict=True)
            for cells, cell, symbol in writes:
                cells[cell] = symbol
            previous_state = line["state"]
        self.heads = _as_list(self.fields["current"][0]["cell"])
        self._call_tool_if_due(previous_state, self._get_query())
        return self._take_step()

    def run_to_end(self):
        self._load_input(len(_as_list(self.rules[0]["read"])))
        final_states = self._read_value_after("that verdict: ")
        verdicts = {state: verdict for verdict, states in final_states.items() for state in states}
        self.state = self._read_value_after("starts in state ")
        self.read = self._read_under_heads()
        remaining_steps = self._read_value_after("not ended after ")
        while not (verdict := verdicts.get(self.state)):
            if not self._find_rule():
                verdict = self._read_value_after("ends with the verdict ")
            if verdict or not remaining_steps:
                break
            previous_state = self.state
            remaining_steps -= 1
            self._take_step()
            self._call_tool_if_due(previous_state, self._get_query())
        return {"tape": self._get_symbols(self.tapes[0]), "verdict": verdict or "limit"}

    def _read_value_after(self, words):
        return json.JSONDecoder().raw_decode(self.prompt.split(words, 1)[1])[0]

    def _load_input(self, tape_count):
        [symbols] = self.fields["input"]
        [first_cell] = self.fields["first_input_cell"]
        self.tapes = [dict(enumerate(symbols, first_cell))] + [{} for _ in range(tape_count - 1)]
        self.heads = [0] * tape_count

    def _load_cells(self, tapes):
        self.tapes = tapes
        self.heads = [0] * len(tapes)
        if self.tools:
            self._call_tool_if_due(self.fields["previous_state"][0], self.fields["last_tape"][0])

    def _call_tool_if_due(self, previous_state, query):
        if self.state in self.tools and previous_state not in (None, self.state):
            if not self.tool_results:
                raise _ToolCallNeeded(self.tools[self.state], query)
            self.tapes[-1] = dict(enumerate(self.tool_results.pop(0), self.heads[-1]))
            self.read = [*self.read[:-1], self._read_under_heads()[-1]]

    def _get_symbols(self, cells):
        span = range(min(cells, default=0), max(cells, default=0) + 1)
        return [cells.get(cell, self.blank) for cell in span]

    def _get_query(self):
        return "".join(self._get_symbols(self.tapes[-1])).strip(self.blank)

    def _read_under_heads(self):
        pairs = zip(self.tapes, self.heads, strict=True)
        return [cells.get(head, self.blank) for cells, head in pairs]

    def _find_rule(self):
        def is_match(rule):
            pairs = zip(_as_list(rule["read"]), self.read, strict=True)
            return rule["state"] == self.state and all(
                name in (None, symbol) for name, symbol in pairs
            )

        matches = filter(is_match, self.rules)
        rule = min(matches, key=lambda rule: _as_list(rule["read"]).count(None), default=None)
        return rule if rule and rule["next_state"] is not None else None

    def _take_step(self):
        rule = self._find_rule()
        if rule is None:
            self.state = None
            return {"next_state": None}
        pairs = zip(self.read, _as_list(rule["write"]), strict=True)
        write = [read if written is None else written for read, written in pairs]
        for tape, move in enumerate(_as_list(rule["move"])):
            self.tapes[tape][self.heads[tape]] = write[tape]
            self.heads[tape] += "LSR".index(move) - 1
        self.state = rule["next_state"]
        self.read = self._read_under_heads()
        return {
            "next_state": self.state,
            "write": write,
            "move": rule["move"],
            "next_read": self.read,
        }


class ModelServer(ThreadingHTTPServer):
    """`model` maps a request to a reply (text or JSON), or to (status, body[, headers]).

    If `served_model` is set, each reply of the first kind names it as its model.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.model = answer_correctly
        self.served_model = None
        self.requests = []
        self.authorization = None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def handle_error(self, request, address):
        """Print nothing, since some tests close their connections on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.path = self.path
        self.server.authorization = self.headers["Authorization"]
        reply = self.server.model(request)
        if not isinstance(reply, tuple):
            body = build_completion(request, reply if isinstance(reply, str) else json.dumps(reply))
            reply = 200, body | {"model": self.server.served_model}
        status, body, headers = (*reply, {})[:3]
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
