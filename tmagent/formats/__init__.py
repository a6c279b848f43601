"""Reading and writing machines: `.tm`, other simulators' files and bbchallenge strings."""
