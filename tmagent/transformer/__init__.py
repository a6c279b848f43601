"""Transformers as plain weights, and their forward pass in numpy, torch and machine code.

This package knows nothing about Turing machines.
"""
