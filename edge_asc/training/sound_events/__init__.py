"""Training on everyday sounds: their taxonomy, their mixtures, the teacher and the heads."""
