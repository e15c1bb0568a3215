import sys

from jaxeb.cli import main

sys.exit(main())
