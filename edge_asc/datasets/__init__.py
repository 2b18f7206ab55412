"""Labelled recordings on disk: reading them, splitting them and caching their features."""
