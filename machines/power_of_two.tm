# Accept 0^n where n is a power of two. Written as a table, on a one-way tape.
#
# This is the machine M2 of Sipser's "Introduction to the Theory of Computation". It blanks the
# first 0 to mark the left end. Each pass then crosses off every other 0, and rejects an odd count.
name: power_of_two
left-end: stay
blank: ⊔
input: 00000000
input-alphabet: 0
compare: language

state  0             x                 ⊔
q1     (q2, ⊔, R)    (qreject, x, R)   (qreject, ⊔, R)
q2     (q3, x, R)    (q2, x, R)        (qaccept, ⊔, R)
q3     (q4, 0, R)    (q3, x, R)        (q5, ⊔, L)
q4     (q3, x, R)    (q4, x, R)        (qreject, ⊔, R)
q5     (q5, 0, L)    (q5, x, L)        (q2, ⊔, R)

test: 0        -> accept
test: 0000     -> accept xxx
test: 00000000 -> accept
test: ""       -> reject
test: 000000   -> reject
