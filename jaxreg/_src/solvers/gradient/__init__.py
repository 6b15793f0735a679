"""Any smooth likelihood under any prior, by optax."""
