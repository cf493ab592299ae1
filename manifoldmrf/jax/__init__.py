"""Denoising and its energy as pure functions for `jax.jit`, `jax.grad` and `jax.vmap`. They prove no bound."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
