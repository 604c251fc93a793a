"""What stands in a match for an anchor without an object."""

BACKGROUND = -1
"""-1, the match of an anchor that has no object and is trained as a negative."""

IGNORED = -2
"""-2, the match of an anchor that is neither positive nor negative, and is left out of the loss."""
