"""The `jaxeb` command: a thin layer over the library."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import jax

import jaxeb
from jaxeb.cli.demo import demo
from jaxeb.cli.fit import METHODS, fit_file


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    _keep_compiled_code()
    try:
        return demo() if options.command == "demo" else fit_file(options)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (OSError, ValueError) as error:
        print(f"jaxeb: error: {error}", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxeb", description=jaxeb.__doc__)
    parser.add_argument("--version", action="version", version=jaxeb.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="shrink 18 batting averages, and see what happened later")
    fit = commands.add_parser("fit", help="add posterior means to a table of estimates")
    add = fit.add_argument
    add("file", type=Path, metavar="FILE", help="a CSV or TSV file with a header")
    add("--estimate", required=True, metavar="COL", help="the column of estimates")
    add("--se", required=True, metavar="COL", help="the column of standard errors, or one number")
    add("--method", choices=METHODS, default="npmle", help="how to estimate the prior")
    add(
        "--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', if the file is ambiguous"
    )
    add("--out", type=Path, metavar="FILE", help="where to write CSV (default: standard output)")
    return parser


def _keep_compiled_code() -> None:
    """Compiling takes far longer than fitting, so a command reuses what earlier ones compiled."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        folder = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxeb")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
