"""The exported Llama, run by a plain numpy Llama. Real runtimes are in test_llama_runtimes.py."""

import random
import subprocess
import sys

import pytest
from llama_runtimes import (
    OLLAMA_MAX_EQUAL_EVENTS,
    NumpyLlama,
    assert_matches_reference,
    count_longest_repeat,
)
from strategies import random_machine

import tmagent
from tmagent import InputError, load, parse
from tmagent.llama.export import to_llama


@pytest.fixture
def create_chat(tmp_path):
    def export_chat(machine, steps=20, cells=20, edit=lambda prompt: prompt):
        exported = to_llama(machine, steps=steps, cells=cells)
        exported.save_hf(tmp_path)
        model = NumpyLlama(tmp_path)
        return lambda input, max_tokens=300: model.complete(
            edit(exported.prompt(input)), max_tokens
        )

    return export_chat


def test_the_reply_lists_the_steps_and_ends_with_the_verdict_and_tape(create_chat):
    assert create_chat("binary_inc")("1").splitlines()[1:] == [
        "step 1, cell 0, read 1, write 1 R, state right",
        "step 2, cell 1, read _, write _ L, state carry",
        "step 3, cell 0, read 1, write 0 L, state carry",
        "step 4, cell -1, read _, write 1 S, state done",
        "step 5, cell -1, read 1, stop",
        "accept 10",
    ]


@pytest.mark.parametrize("seed", range(6))
def test_random_machines_agree_with_the_reference(create_chat, seed):
    machine = random_machine(random.Random(seed), 1 + seed % 3)
    assert_matches_reference(create_chat(machine), machine, max_steps=12)


@pytest.mark.parametrize("input", ["", "_", "x", "xx_a_ax_", "a__a", "b"])
def test_the_final_tape_loses_its_outer_blanks_only(create_chat, input):
    machine = parse("go x -> go _ R\ngo a -> go a R\ngo _ -> on _ R\non a -> go a R\ngo b -> stuck")
    assert_matches_reference(create_chat(machine), machine, input)


def test_the_symbols_of_the_machines_own_input_are_known(create_chat):
    machine = parse("input: 1x\na 1 -> halt 0 R")
    assert_matches_reference(create_chat(machine), machine)


def test_long_symbols_match_the_reference(create_chat):
    machine = parse("a one -> a two R\na two -> accept one L")
    assert_matches_reference(create_chat(machine), machine, "one one two one")


@pytest.mark.parametrize(
    ("rules", "input", "output"),
    [
        ("a 1 -> halt 1 S", "1" * 70, "1" * 70),
        ("a 1 -> halt 1 S", "10" * 20, "10" * 20),
        ("a 1 -> halt 1 S", "1" + "_" * 40 + "1", "1" + "_" * 40 + "1"),
        ("a _ -> halt _ S\nb 1 -> b 1 R", "_" * 35 + "1" + "_" * 35, "1"),
        ("a _ -> halt _ S", "_" * 70, ""),
    ],
    ids=["equal symbols", "unequal symbols", "inner blanks", "outer blanks", "only blanks"],
)
@pytest.mark.filterwarnings("ignore::tmagent.errors.TmagentWarning")
def test_final_tape_never_triggers_ollamas_repeat_limit(tmp_path, rules, input, output):
    exported = to_llama(parse(f"{rules}\nsymbols: 0 1"), steps=2, cells=72)
    exported.save_hf(tmp_path)
    events = list(NumpyLlama(tmp_path).generate_tokens(exported.prompt(input), 300))
    assert "".join(events).endswith(f"\nhalt {output}")
    assert count_longest_repeat(events) <= OLLAMA_MAX_EQUAL_EVENTS  # an event for each token
    assert count_longest_repeat(filter(None, events)) <= OLLAMA_MAX_EQUAL_EVENTS  # version 0.24


def test_final_tape_ends_correctly_at_every_cell_around_a_pair(create_chat):
    chat = create_chat(parse("a 1 -> halt 1 S"), steps=2, cells=12)
    for length in range(1, 7):  # with these limits, cells 2 and 3 can be printed as a pair
        assert chat("1" * length).endswith("\nhalt " + "1" * length)


def test_one_way_tape_keeps_its_left_end(create_chat):
    machine = parse("left-end: stay\na 1 -> b 0 L\nb 0 -> accept 1 S")
    assert create_chat(machine)("1").endswith("\naccept 1")


def test_run_is_exact_up_to_its_limits_and_then_reports_them(create_chat):
    machine = load("binary_inc")
    assert_matches_reference(create_chat(machine, steps=8, cells=4), machine, "1011")
    for limits, input, cause in [
        ({"steps": 6}, "1011", "past 6 steps"),
        ({"cells": 3}, "1011", "head of tape 1 is past cell 3"),
        ({"cells": 3}, "10110", "input is past cell 3"),
        ({"cells": 3}, "10" * 20, "input is past cell 3"),
    ]:
        *_, reason, last = create_chat(machine, **limits)(input).splitlines()
        assert cause in reason and last == "limit"
    assert "past cell -3" in create_chat(parse("a _ -> a 1 L"), cells=3)("")


@pytest.mark.parametrize(
    "input", ["12", "1 1", "é", "1, cell 0, read 0", "1\nstart", "<|end of run|>"]
)
def test_an_unknown_symbol_is_an_error(create_chat, input):
    assert create_chat("binary_inc")(input).startswith("\nerror: unknown symbol")


def test_the_rules_are_in_the_prompt(create_chat):
    def run_edited(old, new):
        return create_chat("binary_inc", edit=lambda prompt: prompt.replace(old, new))("1011")

    assert run_edited("on 1, put 0 L", "on 1, put 1 L").endswith("\naccept 1111")
    assert run_edited("ends accept", "ends halt").endswith("\nhalt 1100")
    assert run_edited("on 1, put 0 L", "on 1").startswith("\nerror: unknown symbol or rule")
    header = to_llama("binary_inc", steps=1).language.header
    assert run_edited(header, "").startswith("\nerror:")


@pytest.mark.parametrize("layer", range(3))
def test_zeroing_a_layer_breaks_the_run(tmp_path, layer):
    exported = to_llama("binary_inc", steps=20, cells=20)
    exported.save_hf(tmp_path)
    model = NumpyLlama(tmp_path)
    for name in model.weights:
        if f".{layer}." in name:
            model.weights[name] = 0 * model.weights[name]
    assert "write 1 R" not in model.complete(exported.prompt("1011"), 20)


def test_chat_refuses_a_machine_with_an_oracle(create_chat):
    assert "asks an oracle; use tmagent run --engine" in create_chat("next_prime")("1")


def test_unsupported_machines_and_limits_are_refused():
    for limits in ({"steps": 0}, {"steps": 10**9}, {"cells": 0}, {"cells": 10**9}):
        with pytest.raises(InputError, match="must be from 1 to"):
            to_llama("bb2", **limits)
    with pytest.raises(InputError, match="nondeterministic"):
        to_llama(load("bb2").replace(nondeterministic=True))
    with pytest.raises(InputError, match="edits"):
        to_llama(tmagent.compile("bb2").edited({"read.output": 0}))
    with pytest.raises(InputError, match="vocabulary"):
        to_llama(load("bb2").extend_alphabet(map(str, range(20_000))))


def test_writing_needs_no_torch(tmp_path):
    pytest.importorskip("gguf")
    code = "import sys; sys.modules['torch'] = None; from tmagent.llama.export import to_llama\n"
    code += "model = to_llama('bb2', steps=9); model.save_hf('hf'); model.save_gguf('m.gguf')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} == {"hf", "m.gguf", "m.Modelfile"}


def test_the_command_states_the_limits_and_refuses_what_is_not_for_a_llama(cli, tmp_path):
    report = cli.json("compile", "bb2", "--hf", "new/hf", "--steps", 30, "--cells", 9)
    assert report["exact_for"] == {"steps": 30, "cells": 9}
    assert_matches_reference(
        lambda input, max_tokens: NumpyLlama(tmp_path / "new/hf").complete(
            to_llama("bb2", cells=9, steps=1).prompt(input), max_tokens
        ),
        load("bb2"),
        max_steps=30,
    )
    assert "not for a Llama" in cli("compile", "bb2", "--hf", "x", "--window", 2, status=2).stderr
