"""Starts and watches processes, for `./dev cluster`, the benchmark and the interop tests."""
