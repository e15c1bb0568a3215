"""`jaxeb fit` and `jaxeb apply`."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jaxeb as eb
from jaxeb.cli.columns import FIT_ONLY, OF_DATA, TERMS, Columns
from jaxeb.cli.methods import estimator, in_command_words, parameters
from jaxeb.cli.progress import Progress
from jaxeb.cli.reading import read_table
from jaxeb.cli.tables import Table
from jaxeb.cli.writing import check_destinations, check_table, write_figure, write_table
from jaxeb.core.checks import as_level
from jaxeb.core.findings import Findings, RowError
from jaxeb.estimators.review import review_missing, review_rows
from jaxeb.families.base import Data

NOT_CONVERGED = 3
SETTINGS = (
    "grid", "center", "components", "bandwidth", "mu", "delta", "loss", "prior", "use_se", "key",
)  # fmt: skip


def fit_file(options: argparse.Namespace) -> int:
    columns = Columns.of(_given(options, OF_DATA + TERMS + FIT_ONLY))
    is_panel, settings = columns.family is eb.PanelData, _given(options, SETTINGS)
    method = options.method or ("panel_npmle" if is_panel else "npmle")
    function = estimator(method, columns.family)
    names = parameters(function, [*columns.others(), *settings], f"--method {method}")
    if options.at_means and "covariates" not in columns.own:
        raise ValueError("--at-means applies to a panel with --covariates")
    if is_panel and "grid" in settings:
        settings["grid"] = settings["grid"], None
    _check(options, {"--save": options.save, "--plot": options.plot}, [options.file])

    with Progress("reading") as progress:
        data, values, table, lines = _read(options, columns)
        with _by_line(lines, progress):
            progress.stage(f"fitting {len(data):,} units")
            fit = function(data, **{names[o]: value for o, value in (values | settings).items()})
            progress.stage("finding their uncertainty")
            results, summary = _results(fit, None, {}, options), repr(fit)
        if options.plot:
            progress.stage("drawing")
            write_figure(fit, options.level or 0.95, options.plot)
        if options.save:
            kept = {o: name for o, name in columns.given.items() if o not in FIT_ONLY}
            fit.save(
                options.save, notes={"method": method, "columns": kept, "origins": columns.origins}
            )
        progress.stage("writing", quiet=options.out is None)
        write_table(table, results, options.out)
    if is_panel and "covariates" in columns.own:
        at = ", ".join(f"{name} is {value:.6g}" for name, value in columns.origins.items())
        zero = "every covariate is 0"
        summary = summary.replace(zero, at or f"{zero} (--at-means moves that to their means)")
    print(in_command_words(summary), file=sys.stderr)
    return _status(fit)


def apply_file(options: argparse.Namespace) -> int:
    _check(options, {}, [options.file, options.fit])
    fit, given = eb.load(options.fit), _given(options, OF_DATA + TERMS)
    saved = dict(fit.notes.get("columns", {}))
    if given.keys() & {"se", "var"}:
        saved = {option: name for option, name in saved.items() if option not in ("se", "var")}
    columns = Columns.of(saved | given)
    columns.origins.update(fit.notes.get("origins", {}))
    if columns.family is not type(fit.data):
        raise ValueError(
            f"{options.fit} was fitted to {type(fit.data).__name__}, but the columns named "
            f"are {columns.family.__name__}"
        )
    scorer = fit.predict if isinstance(fit, eb.Rule) else fit.posterior
    names = parameters(scorer, columns.others(), "this fit")

    with Progress("reading") as progress:
        data, values, table, lines = _read(options, columns)
        with _by_line(lines, progress):
            progress.stage(f"scoring {len(data):,} units")
            if isinstance(data, eb.PanelData):
                review_rows(data, data.rows)
            else:
                review_missing(data, "the prior as their posterior")
            results = _results(fit, data, {names[o]: v for o, v in values.items()}, options)
        progress.stage("writing", quiet=options.out is None)
        write_table(table, results, options.out)
    if status := _status(fit):
        print(f"jaxeb: warning: the saved fit did not converge: {fit.convergence}", file=sys.stderr)
    return status


def _given(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _check(options: argparse.Namespace, outputs: dict[str, Path], inputs: list[Path]) -> None:
    check_destinations({"--out": options.out} | outputs, inputs)
    if options.level is not None:
        as_level(options.level, "--level")


def _read(
    options: argparse.Namespace, columns: Columns
) -> tuple[Any, dict[str, Any], Table, Table]:
    """The data, the other options' values, the table of the units, and that of the rows."""
    rows = read_table(options.file, columns.names(), options.sheet)
    with _by_line(rows):
        data, values, rows = columns.read(
            rows, options.decimal, getattr(options, "at_means", False)
        )
    table = rows.by_group(columns.given["unit"]) if "unit" in columns.given else rows
    check_table(table, [f"{options.prefix}posterior_mean"], options.out)
    return data, values, table, rows


def _results(
    fit: Any, new_data: Data | None, terms: dict[str, Any], options: argparse.Namespace
) -> dict[str, Any]:
    if options.level is not None:
        if isinstance(fit, eb.Rule):
            raise ValueError("--level does not apply to a rule, which has no intervals")
        terms = terms | {"level": options.level}
    results = fit.summaries(new_data, **terms)
    if isinstance(fit, eb.PanelFit):
        results = fit.inputs(new_data) | results
    return {options.prefix + name: values for name, values in results.items()}


def _status(fit: object) -> int:
    return 0 if not hasattr(fit, "convergence") or fit.convergence.converged else NOT_CONVERGED


@contextlib.contextmanager
def _by_line(table: Table, progress: Progress | None = None) -> Iterator[None]:
    """Have errors and warnings name the lines of the file."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", eb.JaxebWarning)
            yield
    except RowError as error:
        raise ValueError(error.describe(table.name_lines)) from None
    found = (record.message for record in caught)
    texts = (w.describe(table.name_lines) if isinstance(w, Findings) else str(w) for w in found)
    for text in dict.fromkeys(texts):
        (progress or Progress("")).say(f"jaxeb: warning: {in_command_words(text)}")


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
