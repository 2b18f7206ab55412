"""Errors, atomic writes, text formatting, progress bars and parallel jobs."""
