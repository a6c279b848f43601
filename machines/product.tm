# Multiply binary numbers, written with x between them, with a function oracle.
#
# The second tape, the query tape, holds the product so far. Append # and the next factor to it
# and enter `ask`: the built-in oracle `multiply` replaces A#B with A times B.
name: product
start: begin
accept: done
oracle: ask multiply
input: 10x11x101x111
input-alphabet: 0 1 x
input-pattern: [01]+(x[01]+)*
compare: tapes

begin   *,_      ->  append  *,1  S,R    # the empty product is 1

append  0|1,_    ->  copy    *,#  S,R
append  _,_      ->  result  *,*  S,L    # no factor is left

copy    0,_      ->  copy    _,0  R,R
copy    1,_      ->  copy    _,1  R,R
copy    x|_,_    ->  ask     _,*  R,S

ask     *,0|1    ->  ask     *,*  S,R    # walk to the end of the answer
ask     *,_      ->  append  *,*  S,S

result  _,0      ->  result  0,_  L,L    # move the product to the first tape
result  _,1      ->  result  1,_  L,L
result  _,_      ->  done    *,*  R,S

test: 10x11x101x111 -> accept 11010010    # 2 · 3 · 5 · 7 = 210
test: 1101          -> accept 1101
test: 11x0          -> accept 0
test: ""            -> accept 1
test: 1xx1          -> reject
