"""The checker of the lattice relaxation, for any cost on the circle."""
