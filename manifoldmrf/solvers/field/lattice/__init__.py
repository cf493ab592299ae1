"""The solver of the lattice relaxation, for any cost on the circle."""
