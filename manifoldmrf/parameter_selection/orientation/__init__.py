"""Automatic settings for axes and rotations."""
