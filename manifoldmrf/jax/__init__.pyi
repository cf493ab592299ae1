from .denoising import denoise as denoise
from .energy import compute_energy as compute_energy
