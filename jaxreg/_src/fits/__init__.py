"""Point estimates: check the input, choose a solver, and wrap its answer."""
