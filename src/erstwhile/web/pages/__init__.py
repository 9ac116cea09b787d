"""The pages, one module for each subject. Each view runs operations and passes their results to a template."""

import pkgutil
from importlib import import_module

from erstwhile.web.routing import PAGES, Page


def all_pages() -> list[Page]:
    """Fixed paths come first, so that a path with a parameter can't shadow one."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        import_module(module.name)
    return sorted(PAGES, key=lambda page: "{" in page.path)
