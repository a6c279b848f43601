# Accept properly nested ( ) and [ ].
#
# Cross out the first closing bracket and the nearest bracket to its left, which must be its
# partner. Where no rule applies, the input is rejected.
name: balanced_brackets
start: scan
accept: yes
input: ([()[]])()
input-alphabet: ( ) [ ]
compare: language

scan    (|[|x  ->  scan    *  R
scan    )      ->  round   x  L
scan    ]      ->  square  x  L
scan    _      ->  check   _  L

round   x      ->  round   x  L
round   (      ->  scan    x  R

square  x      ->  square  x  L
square  [      ->  scan    x  R

check   x      ->  check   x  L    # no opening bracket may be left
check   _      ->  yes     _  S

test: ([()[]])() -> accept
test: ""         -> accept
test: ([)]       -> reject
test: (()        -> reject
test: ())        -> reject
