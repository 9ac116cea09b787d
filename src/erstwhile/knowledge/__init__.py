"""The kinds of knowledge, consolidation and decay. Each subpackage holds one kind, and registers it when imported."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    if _module.ispkg:
        import_module(f"{__name__}.{_module.name}")
