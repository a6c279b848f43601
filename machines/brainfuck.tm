# A Brainfuck interpreter, printing "Hello World!".
#
# The input is a program, and optionally a ! outside any loop and then the text that it reads.
# Tape 1 ends with the output. Tape 2 holds the program, tape 3 its cells and tape 4 that text.
# A cell holds the character of its byte, which wraps around. The blank is the byte 0.
name: brainfuck
blank: ␀
variable: byte ␀ '\x01'..'\xff'
variable: command + - < > . ','
input: ++++++++[>+++++++++>+++++++++++++>++++<<<-]>.>---.+++++++..+++.>.<<+++++++++++++++.>.+++.------.--------.>+.
input-alphabet: + - < > .
compare: tapes

# Move the commands to tape 2. The head of tape 3 counts open loops, from a cell marked 0.
begin    *,*,*,*          ->  load     *,*,0,*          S,S,S,S
load     {command},*,*,*  ->  load     ␀,{command},*,*  R,R,S,S
load     [,*,*,*          ->  load     ␀,[,*,*          R,R,R,S
load     ],*,␀,*          ->  load     ␀,],*,*          R,R,L,S
load     !,*,0,*          ->  text     ␀,*,␀,*          R,L,S,S
load     ␀,*,0,*          ->  rewind   *,*,␀,*          S,L,S,L
load     ]|␀,*,*,*        ->  reject   *,*,*,*          S,S,S,S    # unbalanced brackets
load     *,*,*,*          ->  load     ␀,*,*,*          R,S,S,S    # a comment
text     {byte},*,*,␀     ->  text     ␀,*,*,{byte}     R,S,S,R
text     ␀,*,␀,␀          ->  rewind   *,*,*,*          S,S,S,L

rewind   *,*,*,*          ->  rewind   *,*,*,*          S,L,S,S
rewind   *,␀,*,*          ->  rewind   *,*,*,*          S,S,S,L
rewind   *,␀,*,␀          ->  run      *,*,*,*          S,R,S,R

run      *,+,{byte},*     ->  run      *,*,{byte+1},*   S,R,S,S
run      *,-,{byte},*     ->  run      *,*,{byte-1},*   S,R,S,S
run      *,.,{byte},*     ->  run      {byte},*,*,*     R,R,S,S
run      *,',',*,*        ->  read     *,*,*,*          S,R,S,S
read     *,*,*,{byte}     ->  run      *,*,{byte},*     S,S,S,R
run      *,>,*,*          ->  run      *,*,*,*          S,R,R,S
run      *,<,*,*          ->  run      *,*,*,*          S,R,L,S
run      *,␀,*,*          ->  accept   *,*,*,*          S,S,S,S

# While a jump looks for its bracket, the head of tape 1 counts loops, from a cell marked 0.
run      *,[,␀,*          ->  forward  0,*,*,*          S,R,S,S
run      *,],␀,*          ->  run      *,*,*,*          S,R,S,S
run      *,[,*,*          ->  run      *,*,*,*          S,R,S,S
run      *,],*,*          ->  back     0,*,*,*          S,L,S,S
forward  *,*,*,*          ->  forward  *,*,*,*          S,R,S,S
forward  *,[,*,*          ->  forward  *,*,*,*          R,R,S,S
forward  *,],*,*          ->  forward  *,*,*,*          L,R,S,S
forward  0,],*,*          ->  run      ␀,*,*,*          S,R,S,S
back     *,*,*,*          ->  back     *,*,*,*          S,L,S,S
back     *,],*,*          ->  back     *,*,*,*          R,L,S,S
back     *,[,*,*          ->  back     *,*,*,*          L,L,S,S
back     0,[,*,*          ->  run      ␀,*,*,*          S,R,S,S

test: ",[+.,]!HAL"                -> accept IBM
test: "+++++[>++[>+++++<-]<-]>>." -> accept 2
test: "+[[-]"                     -> reject
