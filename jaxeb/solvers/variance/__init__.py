"""Global minimisation over variance components, with a linear mean profiled out."""
