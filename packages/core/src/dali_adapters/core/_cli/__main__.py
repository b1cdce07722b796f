"""Lets the command run as a module, where its script is not on the path."""

import sys

from .main import main

sys.exit(main())
