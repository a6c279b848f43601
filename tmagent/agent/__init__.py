"""The agent, which runs a compiled machine: it perceives, infers, acts and remembers.

Other packages import only from this module, and `__init__.pyi` lists what it exports. Each name
is imported on first use, so importing this package loads neither LLVM nor the stored-run code.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
