"""Compiled programs on disk. They hold none of the user's data, and any failure is just a miss."""

import atexit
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
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from jaxeb.core.files import written_whole

# The store leans on JAX's internals, so it serves only the versions with which CI tests it.
TESTED_JAX = ("0.10.0", "0.10.2", "0.12.2")
MAX_BYTES = 500_000_000  # for the store and JAX's cache beside it, together
_STORED = "_stored_"
# The fingerprint covers the code of these packages, and of no other.
_COVERED = ("jaxeb", "jax", "jaxlib", "numpy", "builtins", "functools", "copyreg")


def folder() -> Path | None:
    """The cache, unless it is turned off, cannot be made, or could be written by someone else."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if not (name := os.environ.get("JAXEB_CACHE_DIR", home / "jaxeb")):
        return None
    return _private(Path(name, "programs"))


def _private(path: Path) -> Path | None:
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        found = path.stat()
    except OSError:
        return None
    if hasattr(os, "getuid") and (found.st_uid != os.getuid() or found.st_mode & 0o022):
        return None
    return path


def is_tested() -> bool:
    return jax.__version__ in TESTED_JAX and jaxlib.__version__ in TESTED_JAX


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def path_for(key: Any) -> Path | None:
    """Where the program for `key` is kept, or None if it cannot be."""
    if not is_tested():
        use_jax_cache()
        return None
    if (place := folder()) is None or not _types_survive() or (name := _name(key)) is None:
        return None
    return place / name


def load(path: Path) -> Any:
    """The program, or None."""
    with contextlib.suppress(Exception):
        from jax.experimental.serialize_executable import deserialize_and_load

        content = zlib.decompress(path.read_bytes())
        if b"lapack_" in content:
            _link_lapack()
        first = jax.local_devices(backend="cpu")[:1]
        code, inputs, outputs = pickle.loads(content)
        loaded = deserialize_and_load(code, inputs, outputs, "cpu", execution_devices=first)
        with contextlib.suppress(OSError):
            path.touch()
        return loaded
    return None


def save(path: Path, compiled: Any) -> None:
    with contextlib.suppress(Exception):
        from jax.experimental.serialize_executable import serialize

        content = zlib.compress(pickle.dumps(serialize(compiled)), 1)
        with written_whole(path) as file:
            file.write(content)
        _prune(path.parent)


def unused_suffix() -> str:
    """A program that came from JAX's persistent cache is written out without its machine code.
    A name that has never been used keeps it from coming from there."""
    return _STORED + os.urandom(6).hex()


def use_jax_cache() -> None:
    """Turn on JAX's own cache beside the store, unless the user has chosen a place for it."""
    config: Any = jax.config
    if config.jax_compilation_cache_dir is not None or (place := folder()) is None:
        return
    if (beside := _private(place.with_name("xla"))) is not None:
        config.update("jax_compilation_cache_dir", str(beside))
        config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()
        atexit.register(_prune, place)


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


@functools.cache
def _link_lapack() -> None:
    """JAX does this when it lowers a factorisation. Without it, a loaded one would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))


def _prune(place: Path) -> None:
    """Drop the programs that have gone unused for longest, and JAX's copies of those stored."""
    found = []
    for path in (*place.glob("*"), *place.with_name("xla").glob("*")):
        with contextlib.suppress(OSError):
            found.append((path.stat(), path))
    kept = 0
    for status, path in sorted(found, key=lambda each: -each[0].st_mtime):
        if _STORED in path.name or (kept := kept + status.st_size) > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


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
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    return repr((processor, cores(), versions, os.getenv("XLA_FLAGS"), _SOURCE)).encode()


def _source_digest() -> str:
    digest = hashlib.sha256()
    for place, _, names in sorted(os.walk(Path(__file__).parents[2])):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(place, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


# Read on import, because an upgrade may replace the files under a running process.
_SOURCE = _source_digest()
