"""Tiled, batched execution of a model with ONNX Runtime or torch."""
