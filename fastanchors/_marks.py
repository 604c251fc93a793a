"""What stands in a match for an anchor without an object."""

BACKGROUND = -1
IGNORED = -2
