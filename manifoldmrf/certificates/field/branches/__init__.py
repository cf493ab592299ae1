"""The checker of the branch relaxation, for axes, rotations and truncated edge costs."""
