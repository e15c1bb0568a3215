"""The `jaxeb` command: a thin layer over the library."""

import os
import sys
from collections.abc import Sequence

from jaxeb.cli.commands import apply_file, demo, fit_file
from jaxeb.cli.methods import in_command_words
from jaxeb.cli.options import parser
from jaxeb.core import runner

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    # JAX's own cache serves what the library's does not: NumPyro, optax, and a GPU.
    runner.use_jax_cache()
    try:
        if options.command == "demo":
            return demo()
        return fit_file(options) if options.command == "fit" else apply_file(options)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except (OSError, ValueError, TypeError, MemoryError) as error:
        named = isinstance(error, OSError) and error.filename
        text = f"{error.filename}: {error.strerror}" if named else str(error) or "out of memory"  # type: ignore[union-attr]
        print("jaxeb: error:", *in_command_words(text).splitlines(), file=sys.stderr)
        return 1
