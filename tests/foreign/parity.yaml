name: parity
source code: |
  # Appends e or o: is the number of ones even or odd?
  input: 0110
  blank: ' '
  start state: even
  synonyms:
    finish: {write: e, L: done}
  table:
    even:
      [0, =]: &onward R
      1     : {R: odd}
      ' '   : finish
    odd:
      0,=: *onward
      '1': {R: even}
      ' ': {write: o, L: done}
    done:
positions:
  even: {x: 100, y: 100}
  odd: {x: 200, y: 100}
  done: {x: 300, y: 100}
