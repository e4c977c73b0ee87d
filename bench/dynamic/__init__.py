"""One library for a range of lengths, on the benchmarks of the FTuner paper."""
