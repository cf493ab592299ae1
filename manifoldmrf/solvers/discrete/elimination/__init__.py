"""Exact solves by variable elimination."""
