"""The back end: from linked blocks to the rules of a Turing machine."""
