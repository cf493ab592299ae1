"""Descent and ball relaxation by smoothing, for piecewise-linear costs on the sphere."""
