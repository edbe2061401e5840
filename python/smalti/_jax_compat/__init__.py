"""The only place for private JAX names, and for patches of JAX.

The other modules get small functions from here, and decide what to do with them.
"""
