"""Builds and reads trees of real files."""

import os
import subprocess

ODD_NAMES = ["a b", "-rf", 'q"uote', "back\\slash", "new\nline", "tab\t", "é日本", ":(top)x", "*", "git~1", " lead"]


def plant(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def state(root):
    """Everything in a tree except the `.erstwhile` folder."""
    entries = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".erstwhile"]
        for path in (root / folder / name for name in folders + files):
            content = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
            entries[path.relative_to(root).as_posix()] = (path.lstat().st_mode, content)
    return entries


def git(folder, *arguments, check=True):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=check, capture_output=True).stdout.decode()


def commit(folder, files):
    plant(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "work")
