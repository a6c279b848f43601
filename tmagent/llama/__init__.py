"""A machine as a standard Llama, which unmodified runtimes load and run by plain generation."""
