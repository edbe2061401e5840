"""Options, chips and small helpers. Importing one of these modules does not import JAX."""
