"""The MIDN network: its architecture, torch modules, weights and uint8 encodings."""
