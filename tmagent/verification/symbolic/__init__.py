"""A proof by SAT solver, for programs that have too many contexts to enumerate.

docs/verify.md states the argument. Each module builds on the ones above it:

- `circuit`: Boolean gates, and the solver that is queried about them.
- `integers`, `values`: ids and exact numbers as functions of the circuit's variables.
- `rules`: a symbolic rule token and expected step, and their relation to a real machine.
- `context`: a symbolic context.
- `softmax`, `forward`: the forward pass on it.
- `prover`: the queries, and the confirmation of counterexamples.
"""
