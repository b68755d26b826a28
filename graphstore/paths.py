"""The type of a path argument. This module imports no third-party library, so that public signatures resolve."""

import os

type PathLike = str | os.PathLike[str]
