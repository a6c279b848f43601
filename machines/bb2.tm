# The two-state busy beaver: 6 steps.
#
# No machine with two states and two symbols runs longer from a blank tape and then halts.
# It leaves 4 ones. In bbchallenge notation it is 1RB1LB_1LA1RZ.
name: bb2
start: A
halt: Z
blank: 0
input: ""
input-alphabet: 0 1
compare: tapes

A  0  ->  B  1  R
A  1  ->  B  1  L
B  0  ->  A  1  L
B  1  ->  Z  1  R

test: "" -> halt 1111
