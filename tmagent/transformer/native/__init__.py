"""The native engine: compilers from any `Model` and `Frame` to machine code for one forward pass.

The sparse kernel comes from evaluating the pass symbolically, backwards from the decoded outputs,
so that zero weights and constant tokens fold away. It needs exact sums, and softmaxes that put all
their weight on one token. The dense kernel computes the matrix products, and accepts other weights.
Both are derived from the weights and the embedding tables only.

    kernel.py        the entry points, and the cache of compiled kernels
    outputs.py       sparse: case splits, as branches or as selects, and stages
    evaluation.py    sparse: the layers, over symbolic values
    embedding.py     sparse: the context's tokens, from ids
    search.py        sparse: an index over the keys of a long context
    tables.py        sparse: bit-packed embedding tables
    invariants.py    sparse: conditions that hold for every row of a table
    algebra.py       sparse: the operations on symbolic values that emit code
    expressions.py   sparse: the symbolic values
    dense.py         dense: the layers, as matrix products
    vectors.py       dense: SIMD loops
    decoding.py      outputs to ids
    ranges.py        interval arithmetic, to refuse weights that may overflow
    ir_builder.py    LLVM IR as text
    machine_code.py  LLVM IR to machine code
"""
