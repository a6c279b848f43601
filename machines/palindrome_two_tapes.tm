# Accept palindromes in linear time on two tapes.
#
# Copy the input to the second tape, then read the input forwards and the copy backwards.
name: palindrome_two_tapes
start: copy
accept: yes
reject: no
input: abbabba
input-alphabet: a b
compare: language

copy     a,_    ->  copy     a,a  R,R
copy     b,_    ->  copy     b,b  R,R
copy     _,_    ->  rewind   _,_  L,L

rewind   a|b,*  ->  rewind   *,*  L,S
rewind   _,*    ->  compare  _,*  R,S

compare  a,a    ->  compare  a,_  R,L
compare  b,b    ->  compare  b,_  R,L
compare  _,_    ->  yes      _,_  S,S
compare  *,*    ->  no       *,*  S,S    # any other pair is a mismatch

test: abbabba -> accept abbabba
test: abba    -> accept abba
test: ""      -> accept
test: ab      -> reject
test: abaa    -> reject
