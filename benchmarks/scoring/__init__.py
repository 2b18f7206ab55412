"""Test data and metrics for the accuracy benchmarks."""
