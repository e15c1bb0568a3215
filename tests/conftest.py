import os

import jax
import pytest


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """Compiling is most of the suite's time, so the workers and subprocesses share a cache."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
