"""The compiler from a `Machine` to transformer weights and rule tokens."""
