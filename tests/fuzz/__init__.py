"""A seeded fuzzer of the raw ops. Run ``python -m tests.fuzz --help``."""
