"""Consensus labels, inter-observer agreement and model scores from annotations. Arrays in, arrays out."""
