"""``python -m optix``."""

import sys

from optix._cli.main import main

sys.exit(main())
