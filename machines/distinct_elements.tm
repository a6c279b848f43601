# Accept #x1#x2...#xn where the binary words all differ. Written with a variable.
#
# The # before one word becomes I, and the # before each later word becomes J in turn. The two
# words are compared bit by bit, and a bit that has been compared gets a prime.
name: distinct_elements
left-end: stay
blank: ⊔
input: #01#1#011
input-alphabet: 0 1 '#'
compare: language
variable: b 0 1

first       #         →  find_j     I     R
first       ⊔         →  qaccept    ⊔     R

find_j      0|1       →  find_j     *     R
find_j      #         →  rewind     J     L
find_j      ⊔         →  unmark_i   ⊔     L    # word I differs from every later word

rewind      *         →  rewind     *     L
rewind      I         →  take       I     R

take        {b}'      →  take       *     R
take        {b}       →  carry{b}   {b}'  R
take        #|J       →  carry_end  *     S

carry{b}    *         →  carry{b}   *     R
carry{b}    J         →  check{b}   J     R
check{b}    0'|1'     →  check{b}   *     R
check{b}    {b}       →  rewind     {b}'  L
check{b}    *         →  restore    *     L

carry_end   *         →  carry_end  *     R
carry_end   J         →  check_end  J     R
check_end   {b}'      →  check_end  *     R
check_end   0|1       →  restore    *     L
check_end   #|⊔       →  qreject    *     R    # both words end here, so they are equal

# The words differ: remove the primes, and go on to the next J.
restore     *         →  restore    *     L
restore     {b}'      →  restore    {b}   L
restore     I         →  unmark_j   I     R
unmark_j    *         →  unmark_j   *     R
unmark_j    J         →  find_j     #     R

unmark_i    *         →  unmark_i   *     L
unmark_i    I         →  next_i     #     R
next_i      0|1       →  next_i     *     R
next_i      #         →  find_j     I     R
next_i      ⊔         →  qaccept    ⊔     R

test: #01#1#011 -> accept #01#1#011
test: #0#1#0    -> reject
test: ##        -> reject
test: ""        -> accept
test: 0#1       -> reject
