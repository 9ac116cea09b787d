"""Finding and reading settings files. Their models are in `config`, because a hook has no time to import pydantic."""

from erstwhile.config_files.paths import is_server
from erstwhile.config_files.variables import expand
from erstwhile.config_files.yaml_reader import read_yaml

__all__ = ["expand", "is_server", "read_yaml"]
