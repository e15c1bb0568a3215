"""A few weighted units in place of many, for work that visits them again and again."""
