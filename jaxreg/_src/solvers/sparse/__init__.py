"""The exact solver for L1 penalties."""
