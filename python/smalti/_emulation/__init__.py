"""Makes JAX's CPU devices behave as TPUs, and lowers kernels to calls of the interpreter."""
