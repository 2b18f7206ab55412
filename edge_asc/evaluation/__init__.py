"""Measuring a model's scene accuracy and sound detection on a labelled dataset."""
