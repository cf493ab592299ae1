"""Crystal orientation maps from electron backscatter diffraction (EBSD): .ctf and .ang files."""
