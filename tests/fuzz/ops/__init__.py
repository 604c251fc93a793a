"""For each op, ``OPS`` names its overloads, and ``valid_call(rng, name)`` draws a call."""
