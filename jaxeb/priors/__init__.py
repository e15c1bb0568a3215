"""Priors, as weights times components, and the posteriors that follow from them."""
