"""Measurement helpers and test rigs for the speed and memory benchmarks."""
