# Find the first prime after a binary number, with a decision oracle.
#
# Count up on the first tape. Copy each candidate to the second, the query tape, and enter `ask`:
# the built-in oracle `prime` replaces the copy with 1 or 0.
name: next_prime
start: right
accept: done
oracle: ask prime
input: 1110001
input-alphabet: 0 1
compare: tapes

right   0|1,_  ->  right   *,*  R,S
right   _,_    ->  carry   *,*  L,S

carry   1,_    ->  carry   0,*  L,S
carry   0|_,_  ->  rewind  1,*  L,S

rewind  0|1,_  ->  rewind  *,*  L,S
rewind  _,_    ->  copy    *,*  R,S

copy    0,_    ->  copy    *,0  R,R
copy    1,_    ->  copy    *,1  R,R
copy    _,_    ->  ask     *,*  L,S

ask     *,1    ->  done    *,_  S,S    # prime
ask     *,0    ->  carry   *,_  S,S    # not prime: erase the answer and try the next number

test: 1110001 -> accept 1111111    # 113, 127
test: 111     -> accept 1011       # 7, 11
test: 1       -> accept 10
test: ""      -> accept 10
