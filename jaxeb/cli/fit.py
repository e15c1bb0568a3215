"""`jaxeb fit`."""

import argparse
import sys
import warnings
from collections.abc import Callable

import jaxeb as eb
from jaxeb.cli.numbers import is_number, parse_columns
from jaxeb.cli.tables import check_destination, read_table, write_table
from jaxeb.core.checks import Findings, RowError

NOT_CONVERGED = 3
METHODS: dict[str, Callable[[eb.NormalData], eb.Fit]] = {
    "npmle": eb.npmle,
    "sure": eb.sure,
    "ebml": eb.ebml,
    "ebmm": eb.ebmm,
}


def fit_file(options: argparse.Namespace) -> int:
    check_destination(options.out, options.file)
    common_se = is_number(options.se)
    names = [options.estimate] if common_se else [options.estimate, options.se]
    table = read_table(options.file, names)
    if common_se and options.se in table.header:
        raise ValueError(f"--se {options.se} is both a number and a column; rename the column")
    try:
        columns = parse_columns({name: table.column(name) for name in names}, options.decimal)
        se = float(options.se) if common_se else columns[options.se]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", eb.JaxebWarning)
            fit = METHODS[options.method](eb.NormalData(columns[options.estimate], se=se))
    except RowError as error:
        raise ValueError(error.describe(table.name_lines)) from None
    for warning in (record.message for record in caught):
        text = warning.describe(table.name_lines) if isinstance(warning, Findings) else warning
        print(f"jaxeb: warning: {text}", file=sys.stderr)
    write_table(table, fit.summaries(), options.out)
    print(fit, file=sys.stderr)
    return 0 if fit.convergence.converged else NOT_CONVERGED
