"""Certificates of exact discrete solves by variable elimination."""
