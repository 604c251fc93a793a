"""What the tests share: backends, recorded data, seeded inputs and comparisons."""
