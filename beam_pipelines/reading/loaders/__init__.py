"""Batches for TensorFlow and PyTorch, as docs/training.md describes. Each framework is imported when used."""
