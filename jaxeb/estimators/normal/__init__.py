"""Normal priors whose mean and variance follow covariates (Ghoreishi and Mostafavinia, 2015)."""
