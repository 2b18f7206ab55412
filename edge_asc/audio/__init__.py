"""Audio input: sources, decoding and preprocessing."""
