# A universal machine, running binary_inc.
#
# The input is PROGRAM:TAPE. The program is any one-tape machine over 0, 1 and the blank, with any
# number of states. Its rules are joined by ; and each is written, with no spaces, as
#
#     STATE READ NEXT WRITE MOVE
#
# A state is a word over a and b, and the run starts in state a. NEXT may also be Y, N or H, to
# accept, reject or halt. READ and WRITE are 0, 1 or . for the blank. MOVE is L, R or S. Where no
# rule applies the verdict is reject. In the default input, a is binary_inc's right, b its carry.
#
# `tmagent convert MACHINE --universal` writes this input for any machine.
#
# Tape 1 is the simulated tape, tape 2 holds the program and tape 3 the simulated state.
name: universal
start: load
input: a0a0R;a1a1R;a.b.L;b1b0L;b0Y1S;b.Y1S:1011
input-alphabet: a b Y N H 0 1 . L R S ; :
input-pattern: ([ab]+[01.]([ab]+|[YNH])[01.][LRS];?)*:[01]*
compare: tapes

# Move the program to tape 2, and put the start state on tape 3.
load    a,_,_  ->  load    _,a,_  R,R,S
load    b,_,_  ->  load    _,b,_  R,R,S
load    Y,_,_  ->  load    _,Y,_  R,R,S
load    N,_,_  ->  load    _,N,_  R,R,S
load    H,_,_  ->  load    _,H,_  R,R,S
load    0,_,_  ->  load    _,0,_  R,R,S
load    1,_,_  ->  load    _,1,_  R,R,S
load    .,_,_  ->  load    _,.,_  R,R,S
load    L,_,_  ->  load    _,L,_  R,R,S
load    R,_,_  ->  load    _,R,_  R,R,S
load    S,_,_  ->  load    _,S,_  R,R,S
load    ;,_,_  ->  load    _,;,_  R,R,S
load    :,_,_  ->  rewind  _,;,a  R,S,S

# Each simulated step begins at the first rule.
rewind  *,*,*  ->  rewind  *,*,*  S,L,S
rewind  *,_,*  ->  match   *,*,*  S,R,S

# Compare the rule's STATE with tape 3, then its READ with tape 1.
match   *,a,a  ->  match   *,*,*  S,R,R
match   *,b,b  ->  match   *,*,*  S,R,R
match   0,0,_  ->  erase   *,*,*  S,R,L
match   1,1,_  ->  erase   *,*,*  S,R,L
match   _,.,_  ->  erase   *,*,*  S,R,L
match   *,_,*  ->  reject  *,*,*  S,S,S    # no rule is left
match   *,*,*  ->  skip    *,*,*  S,S,S

# On a mismatch, go on to the next rule and back to the state's first letter.
skip    *,*,*  ->  skip    *,*,*  S,R,S
skip    *,;,*  ->  retry   *,*,*  S,R,L
retry   *,*,a|b->  retry   *,*,*  S,S,L
retry   *,*,_  ->  match   *,*,*  S,S,R

# On a match, replace the state with NEXT, then WRITE.
erase   *,*,a|b->  erase   *,*,_  S,S,L
erase   *,*,_  ->  apply   *,*,*  S,S,S
apply   *,a,*  ->  apply   *,*,a  S,R,R
apply   *,b,*  ->  apply   *,*,b  S,R,R
apply   *,Y,*  ->  apply   *,*,Y  S,R,R
apply   *,N,*  ->  apply   *,*,N  S,R,R
apply   *,H,*  ->  apply   *,*,H  S,R,R
apply   *,0,*  ->  move    0,*,*  S,R,L
apply   *,1,*  ->  move    1,*,*  S,R,L
apply   *,.,*  ->  move    _,*,*  S,R,L

move    *,L,*  ->  check   *,*,*  L,S,S
move    *,R,*  ->  check   *,*,*  R,S,S
move    *,S,*  ->  check   *,*,*  S,S,S

# Stop if the new state says so.
check   *,*,Y  ->  accept  *,*,*  S,S,S
check   *,*,N  ->  reject  *,*,*  S,S,S
check   *,*,H  ->  halt    *,*,*  S,S,S
check   *,*,a|b->  check   *,*,*  S,S,L
check   *,*,_  ->  rewind  *,*,*  S,S,R

# binary_inc, bb2, and a machine that accepts an even number of 1s.
test: a0a0R;a1a1R;a.b.L;b1b0L;b0Y1S;b.Y1S:1011 -> accept 1100
test: a0a0R;a1a1R;a.b.L;b1b0L;b0Y1S;b.Y1S:111  -> accept 1000
test: a.b1R;a1b1L;b.a1L;b1H1R:                 -> halt 1111
test: a1ab1R;ab1a1R;a.Y.S;ab.N.S:1111          -> accept 1111
test: a1ab1R;ab1a1R;a.Y.S;ab.N.S:111           -> reject 111
