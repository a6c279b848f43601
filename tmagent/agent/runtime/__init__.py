"""The step loop, its JIT compilation, cycle detection and interrupt handling."""
