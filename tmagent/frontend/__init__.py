"""Compile a Python program to a Turing machine. The program is parsed, and never executed.

The stages, in order:

    source.py     parse the file, and find `main` and its examples
    scopes.py     resolve names to variables
    lowering/     translate syntax trees to a stack machine's instructions (`ir.py`, `words.py`)
    runtime/      the built-in types and functions, in Python; lowered with the program
    linker.py     keep only the reachable instructions
    backend/      generate the rules
"""

from tmagent.frontend.translation import translate_program

__all__ = ["translate_program"]
