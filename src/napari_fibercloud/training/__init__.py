"""Training of MIDN, the refiner and the ensemble: one loop, with their losses, samplers and quantization."""
