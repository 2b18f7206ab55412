"""Spectrum correction: per-frequency gains that make one microphone match another."""
