"""Learning the weights instead of compiling them, and the data set of a machine's contexts."""
