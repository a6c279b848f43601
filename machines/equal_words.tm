# Accept w#w for a binary word w. Written as equations, on a one-way tape.
#
# This is the machine M1 of Sipser's "Introduction to the Theory of Computation". It crosses off a
# bit on the left, carries it in the state, and crosses off the same bit on the right.
name: equal_words
left-end: stay
blank: ⊔
input: 0110#0110
input-alphabet: 0 1 '#'
compare: language

δ(q1, 0) = (q2, x, R)
δ(q1, 1) = (q3, x, R)
δ(q1, #) = (q8, #, R)

# Carry a 0 (q2, q4) or a 1 (q3, q5) to the first bit on the right that is not crossed off.
δ(q2, 0|1) = (q2, *, R)
δ(q2, #) = (q4, #, R)
δ(q4, x) = (q4, x, R)
δ(q4, 0) = (q6, x, L)

δ(q3, 0|1) = (q3, *, R)
δ(q3, #) = (q5, #, R)
δ(q5, x) = (q5, x, R)
δ(q5, 1) = (q6, x, L)

# Return to the first bit on the left that is not crossed off.
δ(q6, 0|1|x) = (q6, *, L)
δ(q6, #) = (q7, #, L)
δ(q7, 0|1) = (q7, *, L)
δ(q7, x) = (q1, x, R)

# The left word is used up, so the right one must be too.
δ(q8, x) = (q8, x, R)
δ(q8, ⊔) = (qaccept, ⊔, R)

test: 0110#0110 -> accept xxxx#xxxx
test: "#"       -> accept
test: 01#011    -> reject
test: 01#10     -> reject
test: 0101      -> reject
