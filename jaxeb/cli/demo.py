"""`jaxeb demo`."""

import jaxeb as eb


def demo() -> int:
    batters = eb.datasets.efron_morris()
    data = eb.BinomialData(batters.hits, trials=batters.at_bats)
    fit = eb.npmle(data)
    table = batters.assign(raw=data.raw(), shrunk=fit.estimate, later=batters.later_average)
    raw, shrunk = (((table[name] - table.later) ** 2).sum() for name in ("raw", "shrunk"))
    print("Batting averages after 45 at-bats in 1970, and for the rest of that season")
    print("(Efron and Morris, 1975)\n")
    print(
        table[["hits", "raw", "shrunk", "later"]].rename_axis(None).to_string(float_format="%.3f")
    )
    print(f"\n{fit}\n")
    print(f"Total squared error against the later averages: raw {raw:.4f}, shrunk {shrunk:.4f}.")
    print(f"Shrinking made it {raw / shrunk:.1f} times smaller.")
    return 0
