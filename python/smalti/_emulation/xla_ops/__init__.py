"""Plain JAX ops, outside any kernel, that behave differently on a TPU than on a CPU."""
