"""The most likely density g for which y²/2 + log g(y) is convex.

The answer is a normal density of unit variance on each of some intervals, with means, or levels,
that rise. Cut the sorted data into groups, one for each interval. At the optimum each interval has
its group's share of the mass, g is continuous, and the slack

    z(i) = (the sum of the i smallest values) / n - (the mean of g below its i/n quantile) * i/n

is nowhere negative, and is 0 wherever the level jumps.
"""
