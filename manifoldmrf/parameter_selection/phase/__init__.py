"""Automatic settings for phase images and volumes, around a pilot estimate. See docs/theory/phase-pilot.md."""
