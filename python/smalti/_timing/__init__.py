"""Predicts, tunes, records and replays kernels' times."""
