"""The solver of the branch relaxation, for axes, rotations and truncated edge costs."""
