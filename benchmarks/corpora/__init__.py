"""Builders of the corpora that the bundled model uses besides the published datasets."""
