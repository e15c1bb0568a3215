import gc
import os
from pathlib import Path

import jax
import pytest

from jaxeb.core.runner import compiler

# Compiling is most of the suite's time, and the data are too small to repay optimised code.
QUICK = "--xla_backend_optimization_level=0"
if jax.__version__.startswith("0.10."):
    QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK)
os.environ.setdefault("MPLBACKEND", "Agg")
# Tracing makes millions of objects, and a source location for each.
gc.set_threshold(200_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """The workers and subprocesses share a cache."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ["JAXEB_CACHE_DIR"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="module", autouse=True)
def room_for_compiled_code():
    """Each compiled kernel takes memory maps, of which Linux allows a process 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        compiler.forget()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def broadcasting():
    """NumPyro's own distributions promote ranks."""
    with jax.numpy_rank_promotion("allow"):
        yield
