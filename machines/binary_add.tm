# Add two binary numbers joined by +.
#
# Each round erases the last bit of the second number and adds it to the lowest unfinished
# column of the first. Finished columns hold o and i for 0 and 1, and are restored at the end.
name: binary_add
start: to_end
accept: done
input: 1011+110
input-alphabet: 0 1 +
input-pattern: [01]+\+[01]+
compare: tapes

to_end   0|1|o|i|+  ->  to_end   *  R
to_end   _          ->  take     _  L

take     0          ->  bring0   _  L
take     1          ->  bring1   _  L
take     +          ->  restore  _  L    # the second number is used up

bring0   0|1        ->  bring0   *  L
bring0   +          ->  add0     +  L
bring1   0|1        ->  bring1   *  L
bring1   +          ->  add1     +  L

add0     o|i        ->  add0     *  L
add0     0|_        ->  to_end   o  R
add0     1          ->  to_end   i  R

add1     o|i        ->  add1     *  L
add1     0|_        ->  to_end   i  R
add1     1          ->  carry    o  L

carry    1          ->  carry    0  L
carry    0|_        ->  to_end   1  R

restore  o          ->  restore  0  L
restore  i          ->  restore  1  L
restore  0|1|_      ->  done     *  S

test: 1011+110 -> accept 10001
test: 1+1111   -> accept 10000
test: 111+111  -> accept 1110
test: 0+0      -> accept 0
test: 101      -> reject
