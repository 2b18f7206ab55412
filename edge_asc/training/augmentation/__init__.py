"""Data augmentation.

Waveforms are degraded once per run, on the CPU (`degradations`, `degraded_copies`). Everything
else acts on log-mel or mel power, for each batch, on the training device (`augmenter`).
"""
