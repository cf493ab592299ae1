"""Minimize energies over angles, unit vectors and poses, and prove how close the answer is to optimal."""

import lazy_loader

from manifoldmrf._utils import forking as _forking  # noqa: F401  (Registers its fork handler.)

# The names are listed in __init__.pyi and load on first use, which keeps the command's start quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("jax")  # A star import would replace the caller's own `jax`.
