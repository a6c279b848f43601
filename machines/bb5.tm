# The five-state busy beaver: 47,176,870 steps.
#
# No machine with five states and two symbols runs longer from a blank tape and then halts.
# It leaves 4,098 ones. In bbchallenge notation it is 1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA.
name: bb5
start: A
halt: Z
blank: 0
input: ""
input-alphabet: 0 1
compare: tapes

A  0  ->  B  1  R
A  1  ->  C  1  L
B  0  ->  C  1  R
B  1  ->  B  1  R
C  0  ->  D  1  R
C  1  ->  E  0  L
D  0  ->  A  1  L
D  1  ->  D  1  L
E  0  ->  Z  1  R
E  1  ->  A  0  L

# From a blank tape it needs more steps than a test allows; from these it halts soon.
test: 11001 -> halt 1010010010010010010010010010010010010010010011
test: 111   -> halt 1010010011
