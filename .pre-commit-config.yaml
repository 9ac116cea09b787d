# The hooks run the tools of the activated .venv, so they use the versions in constraints.txt, as CI does.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^(src|scripts|benchmarks)/.*\.py$|^pyproject\.toml$
        pass_filenames: false
      - id: lint-imports
        name: import-linter
        entry: lint-imports
        language: system
        files: ^src/.*\.py$|^pyproject\.toml$
        pass_filenames: false
