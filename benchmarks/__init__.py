"""Each job timed beside the usual way of doing it. Run ``python -m benchmarks`` in a clone."""
