"""Compile Turing machines into transformer weights and run them as agents.

>>> import tmagent
>>> tmagent.run("binary_inc", "1011").tape
'1100'
"""

import lazy_loader

# Each name of __init__.pyi is imported on first use, which keeps the command's start-up quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
