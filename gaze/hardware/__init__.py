"""Devices, precision and CUDA graphs."""
