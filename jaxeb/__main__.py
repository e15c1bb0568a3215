"""The `jaxeb` command as a process of its own."""

import gc
import sys


def run() -> None:
    # Collecting garbage during the imports and at the exit would add a tenth to a small fit.
    gc.disable()
    from jaxeb.cli import main

    gc.freeze()
    gc.enable()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
