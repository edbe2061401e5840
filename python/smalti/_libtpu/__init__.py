"""Asks the real TPU compiler, libtpu, for its verdict on a kernel and for its schedule."""
