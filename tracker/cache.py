"""Where results that can be computed again are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path

CACHE_VARIABLE = "COVERTRACK_CACHE"


def cache_folder() -> Path:
    """Absolute, so that a helper process in another working directory finds the same one."""
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("covertrack")).expanduser().absolute()
