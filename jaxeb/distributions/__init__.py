"""Priors, and the posteriors that follow from them."""
