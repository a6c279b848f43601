"""The TransformerLens export, against the real library."""

import numpy as np
import pytest
from hypothesis import given, settings
from strategies import machines

import tmagent
from tmagent.compiler.vocabulary import Vocabulary
from tmagent.machine.reference import Interpreter
from tmagent.transformer.forward import forward


@pytest.fixture
def to_lens():
    pytest.importorskip("transformer_lens")
    from tmagent.export.lens import to_lens

    return to_lens


@settings(max_examples=25)
@given(machines())
def test_token_ids_embed_as_the_agents_context(machine):
    with tmagent.start(machine, engine="numpy", max_steps=20) as agent:
        vocabulary = Vocabulary(agent.schema)
        embedding = vocabulary.build_embedding()
        assert len(embedding) == len(vocabulary.tokens)
        while agent.verdict is None:
            context = agent.context()
            assert np.array_equal(embedding[vocabulary.encode(agent.get_context_ids()[0])], context)
            agent.advance()


def test_a_window_has_no_vocabulary():
    with pytest.raises(tmagent.InputError, match="six-token"):
        Vocabulary(tmagent.compile("bb2", window=2).schema())


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["compact", "paper"])
@pytest.mark.parametrize("name", ["bb4", "binary_add", "palindrome_two_tapes", "universal"])
def test_a_machine_runs_to_its_halt(to_lens, name, encoding):
    program = tmagent.compile(name, encoding=encoding)
    result = to_lens(program).run()
    reference = Interpreter(program.machine)
    assert result.verdict == reference.run(10_000) != "limit"
    assert (result.steps, result.tapes) == (reference.steps, reference.tapes)


@pytest.mark.slow
def test_the_cache_holds_the_same_residual_stream(to_lens):
    lens = to_lens("palindrome_two_tapes")
    logits, cache = lens.model.run_with_cache(lens.tokens("abba"))
    stream = cache["blocks.3.hook_resid_post"].numpy()
    expected = forward(lens.program.model, cache["blocks.0.hook_resid_pre"].numpy())
    assert np.array_equal(stream[:, -1], expected[:, -1])
    assert stream.shape[-1] == len(lens.dimensions)
    steps = list(tmagent.start("palindrome_two_tapes", "abba"))
    assert [lens.decode(row)["state"] for row in logits] == [step.next_state for step in steps]


@pytest.mark.slow
def test_hooks_and_edits_change_the_run(to_lens):
    lens = to_lens("binary_inc")
    [block] = [node["block"] for node in lens.circuit["nodes"] if node["name"] == "read.0"]
    hooks = [(f"blocks.{block}.attn.hook_z", lambda z, hook: z * 0)]
    ablated_tape = lens.run("1011", hooks).tape
    assert ablated_tape != lens.run("1011").tape == "1100"
    assert to_lens(lens.program.edited({"read.output": 0})).run("1011").tape == ablated_tape
    with pytest.raises(tmagent.InputError, match="no code for the input symbol"):
        lens.run("102")


def patch_every_edge(lens, data):
    """Patch each edge through the library's hooks, and return the fraction of steps it changes."""
    import torch
    from transformer_lens.tools.analysis.attribution_patching import (
        cache_activation_and_gradient,
        enumerate_edges,
    )

    model = lens.model
    model.set_use_split_qkv_input(True)
    model.set_use_attn_result(True)
    model.set_use_hook_mlp_in(True)
    clean, corrupt = torch.tensor(data.tokens[data.pairs.T])
    hook_suffixes = "hook_embed", "_z", "mlp_in", "mlp_out", "_result", "_input", "_resid_post"
    names = [name for name in model.hook_dict if name.endswith(hook_suffixes)]
    gradient_cache = cache_activation_and_gradient(model, clean[:1], torch.sum, names_filter=names)

    def decode_steps(logits):
        return torch.stack(
            [logits[:, -1, logit_slice].argmax(dim=1) for logit_slice in lens.fields.values()]
        )

    def get_output(cache, node):
        if node.head is None:
            return cache[node.hook_name]
        return cache[f"blocks.{node.layer}.attn.hook_result"][:, :, node.head]

    with torch.no_grad():
        (logits, clean_cache), (_, corrupt_cache) = map(model.run_with_cache, (clean, corrupt))
        effects = {}
        for writer, reader in enumerate_edges(model, gradient_cache):
            if writer.position or not lens.edge(writer, reader):
                continue

            def patch_input(stream, hook, writer=writer, reader=reader):
                stream = stream.clone()
                target_input = stream if reader.head is None else stream[:, :, reader.head]
                target_input += get_output(corrupt_cache, writer) - get_output(clean_cache, writer)
                return stream

            patched = model.run_with_hooks(clean, fwd_hooks=[(reader.hook_name, patch_input)])
            changed = (decode_steps(patched) != decode_steps(logits)).any(dim=0)
            effects[lens.edge(writer, reader)] = changed.double().mean().item()
    return effects


def index_edges(circuit):
    return {(edge["source"], edge["target"], edge["input"]): edge for edge in circuit["edges"]}


def assert_patching_recovers_the_causal_circuit(lens):
    expected_edges = index_edges(tmagent.causal_circuit(lens.program, max_pairs=600))
    effects = patch_every_edge(lens, tmagent.dataset(lens.program, max_pairs=600))
    if lens.program.custom:  # a trained circuit also keeps edges that matter only together
        assert {edge for edge, effect in effects.items() if effect > 0.01} <= set(expected_edges)
    else:
        assert {edge for edge, effect in effects.items() if effect} == set(expected_edges)
    return expected_edges, effects


@pytest.mark.slow
def test_exact_patching_recovers_circuits_that_differ(to_lens):
    names = "bb2", "binary_inc", "balanced_brackets", "palindrome_two_tapes"
    circuits = [assert_patching_recovers_the_causal_circuit(to_lens(name))[0] for name in names]
    assert len(set(map(frozenset, circuits))) == len(names)


@pytest.mark.slow
def test_exact_patching_recovers_the_effects_in_trained_weights(to_lens):
    lens = to_lens(tmagent.train("bb2").program)
    assert lens.run().steps == 6
    expected_edges, effects = assert_patching_recovers_the_causal_circuit(lens)
    assert all(abs(edge["effect"] - effects[name]) < 0.01 for name, edge in expected_edges.items())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"softness": 1}, {"rotation": 5}, {"softness": 1, "rotation": 5}]
)
def test_soft_and_rotated_weights_run_and_keep_their_circuit(to_lens, options):
    lens = to_lens(tmagent.compile("binary_inc", **options))
    assert lens.run("1011").tape == "1100"
    assert len(assert_patching_recovers_the_causal_circuit(lens)[0]) == 14
    lens.model(lens.tokens())[:, -1].square().sum().backward()
    gradients = [block.attn.q.weight.grad.abs().max() for block in lens.model.blocks]
    assert min(gradients) > 1e-3 or "softness" not in options


@pytest.mark.slow
def test_the_librarys_patching_tools_agree_with_the_causal_circuit(to_lens):
    import torch
    from transformer_lens.patching import get_act_patch_direct_path

    lens = to_lens("binary_inc")
    data = tmagent.dataset("binary_inc")
    assert not lens.model.training
    clean, corrupt = torch.tensor(data.tokens[data.pairs.T])
    (logits, clean_cache), (_, corrupt_cache) = map(lens.model.run_with_cache, (clean, corrupt))

    def measure_changed_fraction(patched):
        fields = lens.fields.values()
        differs = [
            patched[:, -1, logit_slice].argmax(1) != logits[:, -1, logit_slice].argmax(1)
            for logit_slice in fields
        ]
        return torch.stack(differs).any(dim=0).double().mean()

    # From the transition head, in block 1, to the values of the later heads.
    effects = get_act_patch_direct_path(
        lens.model, clean, corrupt_cache, clean_cache, measure_changed_fraction, 1, 0, "v", False
    )
    edges = index_edges(tmagent.causal_circuit("binary_inc"))
    expected_effect = edges["transition.0", "copy.0", "value"]["effect"]
    assert effects[2:, 0].tolist() == pytest.approx([0, expected_effect])
