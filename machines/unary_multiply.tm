# Multiply two unary numbers joined by x.
#
# For each 1 erased from the first number, append a copy of the second after an = sign; m marks
# the 1s copied so far. At the end, erase everything but the product.
name: unary_multiply
start: to_end
accept: done
input: 111x1111
input-alphabet: 1 x
input-pattern: 1*x1*
compare: tapes

to_end    1|x    ->  to_end    *  R
to_end    _      ->  to_start  =  L

to_start  1|x    ->  to_start  *  L
to_start  m      ->  to_start  1  L
to_start  _      ->  take      _  R

take      1      ->  skip      _  R
take      x      ->  clean     _  R    # the first number is used up

skip      1      ->  skip      1  R
skip      x      ->  mark      x  R

mark      1      ->  append    m  R
mark      =      ->  to_start  =  L    # one copy is complete

append    1|=    ->  append    *  R
append    _      ->  return    1  L

return    1|=    ->  return    *  L
return    m      ->  mark      m  R

clean     1      ->  clean     _  R
clean     =      ->  done      _  R

test: 111x1111 -> accept 111111111111
test: 1x11     -> accept 11
test: 11x      -> accept ""
test: x11      -> accept ""
test: 111      -> reject
