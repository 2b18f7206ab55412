"""Feature extraction: resampling, log-mel, silence handling and input normalisation."""
