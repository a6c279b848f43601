# The three-state busy beaver: 21 steps.
#
# No machine with three states and two symbols runs longer from a blank tape and then halts.
# It leaves 5 ones. In bbchallenge notation it is 1RB1RZ_1LB0RC_1LC1LA.
name: bb3
start: A
halt: Z
blank: 0
input: ""
input-alphabet: 0 1
compare: tapes

A  0  ->  B  1  R
A  1  ->  Z  1  R
B  0  ->  B  1  L
B  1  ->  C  0  R
C  0  ->  C  1  L
C  1  ->  A  1  L

test: "" -> halt 11111
