"""The command's options."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import jaxeb
from jaxeb.cli.methods import METHODS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxeb: error: {message}; see {self.prog} --help\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="jaxeb", description=jaxeb.__doc__)
    top.add_argument("--version", action="version", version=jaxeb.__version__)
    commands = top.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="shrink 18 batting averages, and see what happened later")

    usage = "jaxeb fit FILE --estimate COL --se COL [options]"
    fit = commands.add_parser("fit", help="add better estimates to a table", usage=usage)
    _add_input(fit)
    _add_model(fit.add_argument_group("model").add_argument)
    add = _add_output(fit)
    add("--save", type=Path, metavar="FILE", help="keep the fit, for jaxeb apply or eb.load")
    add("--plot", type=Path, metavar="FILE", help="the standard figure, as .png, .pdf or .svg")

    apply = commands.add_parser(
        "apply",
        help="score new units with a saved fit",
        usage="jaxeb apply FIT FILE [options]",
        description="The columns are those that the fit was made from, unless you name others.",
    )
    apply.add_argument("fit", type=Path, metavar="FIT", help="a file from --save or fit.save")
    _add_input(apply)
    _add_output(apply)
    return top


def _add_input(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, metavar="FILE", help="CSV, TSV, Parquet or a spreadsheet, with a header")
    add("--sheet", metavar="NAME", help="the sheet, if several have the columns")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if it is ambiguous")
    add = command.add_argument_group("columns (N marks one that may be a number)").add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COL"}
    add("--estimate", "--y", metavar="COL", help="the estimates, or a panel's observations")
    add("--se", metavar="COL|N", help="their standard errors")
    add("--var", metavar="COL|N", help="or their variances")
    add("--df", metavar="COL|N", help="the degrees of freedom of estimated errors")
    add("--counts", metavar="COL", help="Poisson counts")
    add("--exposure", metavar="COL|N", help="their exposure (default: 1)")
    add("--successes", metavar="COL", help="binomial successes")
    add("--trials", metavar="COL|N", help="their trials")
    add("--unit", **several, help="a panel's unit, which has several rows")
    add("--precision", metavar="COL|N", help="each panel row's relative precision (default: 1)")
    add("--covariates", "--mean-terms", **several, help="what the effects' mean follows")
    add("--variance-terms", **several, help="what a normal prior's variance follows")
    add("--base-variance", metavar="COL|N", help="its first term (default: 1)")


def _add_model(add: Callable[..., argparse.Action]) -> None:
    add(
        "--method",
        type=lambda name: name.lower().replace("-", "_"),
        choices=METHODS,
        metavar="NAME",
        help=f"{', '.join(METHODS)} (default: npmle, or panel_npmle with --unit)",
    )
    add("--weights", metavar="COL", help="how many units each row stands for")
    add("--truth", metavar="COL", help="the true effects, for the oracle")
    add("--grid", type=int, metavar="N", help="a number of equally spaced points")
    add("--center", type=float, metavar="X", help="fixes a sparse prior's null, such as at 0")
    add("--components", choices=["normal", "uniform"], help="of a unimodal prior")
    add("--bandwidth", type=float, metavar="X", help="of a smooth prior or a kernel")
    add("--mu", type=float, metavar="X", help="fixes a normal prior's mean")
    add("--delta", type=float, metavar="X", help="fixes the variance terms' multipliers")
    add("--loss", choices=["weighted", "unweighted"], help="of sure")
    add("--prior", choices=["independent", "joint"], help="of a panel's means and variances")
    add("--at-means", action="store_true", help="a panel's levels at the covariates' means, not 0")
    add("--ignore-se", dest="use_se", action="store_const", const=False, help="when conditioning")
    add("--seed", dest="key", type=int, metavar="N", help="for full Bayes (default: 0)")


def _add_output(command: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    add = command.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help=".csv, .tsv, .parquet or .xlsx (default: print)")
    add("--level", type=float, metavar="X", help="of the intervals (default: 0.95)")
    add("--prefix", default="", metavar="TEXT", help="put before the name of each new column")
    return add
