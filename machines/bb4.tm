# The four-state busy beaver: 107 steps.
#
# No machine with four states and two symbols runs longer from a blank tape and then halts.
# It leaves 13 ones. In bbchallenge notation it is 1RB1LB_1LA0LC_1RZ1LD_1RD0RA.
name: bb4
start: A
halt: Z
blank: 0
input: ""
input-alphabet: 0 1
compare: tapes

A  0  ->  B  1  R
A  1  ->  B  1  L
B  0  ->  A  1  L
B  1  ->  C  0  L
C  0  ->  Z  1  R
C  1  ->  D  1  L
D  0  ->  D  1  R
D  1  ->  A  0  R

test: "" -> halt 10111111111111
