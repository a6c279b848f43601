# Add one to a binary number.
#
# Walk to the last bit, then go back turning each 1 into 0 until a 0 or a blank takes the carry.
name: binary_inc
start: right
accept: done
input: 1011
input-alphabet: 0 1
compare: tapes

right  0|1  ->  right  *  R
right  _    ->  carry  _  L

carry  1    ->  carry  0  L
carry  0|_  ->  done   1  S

test: 1011 -> accept 1100
test: 111  -> accept 1000
test: 0    -> accept 1
test: ""   -> accept 1
