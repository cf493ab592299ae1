"""Detection of false measurements in pose graphs."""
