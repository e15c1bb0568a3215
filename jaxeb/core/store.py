"""Compiled programs on disk. They hold none of the user's data, and any failure is just a miss."""

import contextlib
import copyreg
import functools
import hashlib
import io
import os
import pickle
import pkgutil
import platform
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from jaxeb.core.files import written_whole

MAX_BYTES = 500_000_000
# The fingerprint covers the code of these packages, and of no other.
_COVERED = ("jaxeb", "jax", "jaxlib", "numpy", "builtins", "functools", "copyreg")


def folder() -> Path | None:
    """The cache, unless it is turned off, cannot be made, or could be written by someone else."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if not (name := os.environ.get("JAXEB_CACHE_DIR", home / "jaxeb")):
        return None
    try:
        (path := Path(name, "programs")).mkdir(0o700, parents=True, exist_ok=True)
        found = path.stat()
    except OSError:
        return None
    if hasattr(os, "getuid") and (found.st_uid != os.getuid() or found.st_mode & 0o022):
        return None
    return path


def program(key: Any, build: Callable[[], Any]) -> Any:
    """The stored program for `key`, or else `build()`. It is False if it cannot be stored."""
    if (place := folder()) is None or not _types_survive() or (name := _name(key)) is None:
        return False
    with contextlib.suppress(Exception):
        return _load(place / name)
    built = build()
    with contextlib.suppress(Exception):
        content = zlib.compress(pickle.dumps(serialize(built)), 1)
        with written_whole(place / name) as file:
            file.write(content)
        _prune(place)
    return built


@functools.cache
def _types_survive() -> bool:
    """Whether a loaded program's arrays will have the types of any others.

    JAX 0.12 compares an array's layout by identity, which pickling loses unless it is told.
    """
    plain = jax.typeof(np.zeros(1, bool))
    if type(layout := getattr(plain, "layout", None)).__name__ == "AutoLayoutSingleton":
        place = f"{type(layout).__module__}:AutoLayout"
        copyreg.pickle(type(layout), lambda _: (pkgutil.resolve_name, (place,)))
    with contextlib.suppress(Exception):
        return pickle.loads(pickle.dumps(plain)) == plain
    return False


def _load(path: Path) -> Any:
    content = zlib.decompress(path.read_bytes())
    if b"lapack_" in content:
        _link_lapack()
    loaded = deserialize_and_load(*pickle.loads(content))
    with contextlib.suppress(OSError):
        path.touch()
    return loaded


@functools.cache
def _link_lapack() -> None:
    """JAX does this when it lowers a factorisation. Without it, a loaded one would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))


def _prune(place: Path) -> None:
    """Drop the programs that have gone unused for longest."""
    kept = 0
    for entry in sorted(os.scandir(place), key=lambda entry: -entry.stat().st_mtime):
        if (kept := kept + entry.stat().st_size) > MAX_BYTES:
            os.unlink(entry)


class _Describer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        code = value if isinstance(value, type | types.FunctionType) else type(value)
        if code.__module__.partition(".")[0] not in _COVERED:
            raise pickle.PicklingError("a user's code may have changed since")
        return NotImplemented


def _name(key: Any) -> str | None:
    describer = _Describer(text := io.BytesIO())
    describer.fast = True  # so that equal keys give equal bytes
    try:
        describer.dump(key)
    except Exception:
        return None
    settings = sorted((k, str(v)) for k, v in jax.config.values.items() if _shapes_programs(k))
    return hashlib.sha256(text.getvalue() + _fingerprint() + repr(settings).encode()).hexdigest()


def _shapes_programs(setting: str) -> bool:
    return not any(word in setting for word in ("cache", "log", "traceback"))


@functools.cache
def _fingerprint() -> bytes:
    """Of this package's source, the libraries that compile it, and the processor."""
    processor = f"{platform.node()} {platform.machine()}"
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
        processor = next(line for line in lines if line.startswith(("flags", "Features")))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    return repr((processor, cores, versions, os.getenv("XLA_FLAGS"), _SOURCE)).encode()


def _source_digest() -> str:
    digest = hashlib.sha256()
    for place, _, names in sorted(os.walk(Path(__file__).parents[1])):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(place, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


# Read on import, because an upgrade may replace the files under a running process.
_SOURCE = _source_digest()
