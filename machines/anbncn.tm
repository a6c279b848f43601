# Accept a^n b^n c^n.
#
# No pushdown automaton can. Each round turns one a, one b and one c into capitals; when the a's
# run out, only capitals may be left. Where no rule applies, the input is rejected.
name: anbncn
start: find_a
accept: yes
input: aaabbbccc
input-alphabet: a b c
compare: language

find_a  a        ->  find_b  A  R
find_a  B        ->  check   B  R
find_a  _        ->  yes     _  S    # n is 0

find_b  a|B      ->  find_b  *  R
find_b  b        ->  find_c  B  R

find_c  b|C      ->  find_c  *  R
find_c  c        ->  back    C  L

back    a|b|B|C  ->  back    *  L
back    A        ->  find_a  A  R

check   B|C      ->  check   *  R
check   _        ->  yes     _  S

test: aaabbbccc -> accept AAABBBCCC
test: abc       -> accept
test: ""        -> accept
test: aabbc     -> reject
test: abbcc     -> reject
test: abcabc    -> reject
