"""Real limits for the calling process, which should be a child. They go when it does."""

import ctypes
import os
import sys

import pytest

resource = pytest.importorskip("resource")

_NEW_MOUNTS, _PRIVATE_THROUGHOUT, _REMOUNT = 0x20000, 0x44000, 0x20
_CAPABILITIES_VERSION = 0x20080522


def _call(function, *arguments):
    if sys.platform != "linux" or getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        pytest.skip(f"needs Linux, and the right to call {function}")


def small_disk(folder, megabytes):
    """Mounts a disk that only this process and its children see. Returns a function that resizes it."""

    def mount(flags, size):
        _call("mount", b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(flags), f"size={size}m".encode())

    _call("unshare", _NEW_MOUNTS)
    _call("mount", None, b"/", None, ctypes.c_ulong(_PRIVATE_THROUGHOUT), None)
    mount(0, megabytes)
    return lambda size: mount(_REMOUNT, size)


def small_files(folder, megabytes):
    """As `small_disk`, for anyone: no file may grow past the size."""

    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size << 20, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))

    limit(megabytes)
    return limit


def obey_permissions():
    """Root gives up its capabilities, and is then only the owner of its files."""
    if os.geteuid() == 0:
        _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)())


def cap(megabytes, cpu_seconds):
    """From now on, this much more memory and processor time."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's limit on memory")
    with open("/proc/self/status") as status:  # noqa: PTH123
        used = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmData"))
    for limit, most in [
        (resource.RLIMIT_DATA, used + (megabytes << 20)),
        (resource.RLIMIT_CPU, int(sum(os.times()[:2])) + 1 + cpu_seconds),
    ]:
        resource.setrlimit(limit, (most, resource.getrlimit(limit)[1]))
