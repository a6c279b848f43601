# Accepts the words with a part that repeats at once, by guessing where and how long.
nondeterministic: yes
input: abcbca
input-alphabet: a b c
compare: language

# Guess where the first copy begins.
skip     a|b|c,_  ->  skip     *,_  R,S
skip     a,_      ->  copy     a,a  R,R
skip     b,_      ->  copy     b,b  R,R
skip     c,_      ->  copy     c,c  R,R

# Copy it to the second tape, and guess where it ends.
copy     a,_      ->  copy     a,a  R,R
copy     b,_      ->  copy     b,b  R,R
copy     c,_      ->  copy     c,c  R,R
copy     a|b|c,_  ->  rewind   *,_  S,L

rewind   *,a|b|c  ->  rewind   *,*  S,L
rewind   *,_      ->  compare  *,_  S,R

# A branch that guessed wrongly finds no rule, and ends.
compare  a,a      ->  compare  a,a  R,R
compare  b,b      ->  compare  b,b  R,R
compare  c,c      ->  compare  c,c  R,R
compare  *,_      ->  accept   *,_  S,S

test: abcbca -> accept
test: aa -> accept
test: abcacb -> reject
test: "" -> reject
