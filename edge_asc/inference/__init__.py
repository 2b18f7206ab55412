"""From samples to decisions: segmenting, scoring, smoothing, event detection and the public API."""
