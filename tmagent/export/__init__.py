"""Exports of a program: ONNX, TransformerLens, records, circuits and an HTML page."""
