"""The model file format, and the scorers that run a model file on segments of log-mel."""
