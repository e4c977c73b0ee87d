"""Kintune's benchmarks. `bench/run --help` lists them; docs/performance.md gives the method."""
