"""A prior of any shape, whose location and scale follow covariates."""
