# Accept the palindromes over a and b.
#
# Erase the first letter, remember it in the state, and erase the last letter if it is the same.
# This takes about n²/2 steps; palindrome_two_tapes needs about 3n.
name: palindrome
start: first
accept: yes
reject: no
input: abbabba
input-alphabet: a b
compare: language

first   a    ->  have_a  _  R
first   b    ->  have_b  _  R
first   _    ->  yes     _  S

have_a  a|b  ->  have_a  *  R
have_a  _    ->  want_a  _  L
have_b  a|b  ->  have_b  *  R
have_b  _    ->  want_b  _  L

want_a  a    ->  back    _  L
want_a  b    ->  no      b  S
want_a  _    ->  yes     _  S    # that was the middle letter
want_b  b    ->  back    _  L
want_b  a    ->  no      a  S
want_b  _    ->  yes     _  S

back    a|b  ->  back    *  L
back    _    ->  first   _  R

test: abbabba -> accept
test: abba    -> accept
test: b       -> accept
test: ""      -> accept
test: ab      -> reject
test: abaa    -> reject
