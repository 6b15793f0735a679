"""Settings and fixtures that all tests share. Tests run in float64 by default."""

import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)  # For the tests of meshes.
# Compiling is most of the suite's time, and these flags cut it to a quarter. Set XLA_FLAGS, even to
# nothing, to compile as users' programs do. Later versions of XLA refuse the last flag.
QUICK = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_use_fusion_emitters=false",
]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK if jax.__version_info__ < (0, 11) else QUICK[:2]))
# For the workers: BLAS's idle threads spin, and take the core of the worker beside them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They also share a GPU.
gc.set_threshold(200_000, 50, 100)  # Tracing makes many objects, and few of them are garbage.
jax.config.update("jax_traceback_in_locations_limit", 0)
# A second run reuses the first's programs.
jax.config.update("jax_compilation_cache_dir", str(ROOT / ".jax_cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--as-accelerator", action="store_true", help="divide the work as for a GPU, on any device"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of CI for its time; needs --slow")
    config.addinivalue_line("markers", "cpu: about the steps or the memory that only a CPU takes")
    if config.getoption("--as-accelerator"):
        jax.default_backend = lambda: "gpu"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and jax.default_backend() != "cpu":
        pytest.skip("Accelerators divide the work differently.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Each compiled program maps memory, and Linux allows a process only 65,530 such maps."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def divided_for(request):
    """Divide the work as for the platform given. Programs do not notice, so they are released."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: request.param)
        yield
    jax.clear_caches()


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    """Run a test in each of JAX's two modes, and give it that mode's float dtype."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def float32_mode():
    """Run a test as JAX does out of the box, with float64 disabled."""
    with jax.enable_x64(False):
        yield


@pytest.fixture(scope="session")
def reference():
    """The folder of published data sets and results, which lies beside the checkout."""
    folder = ROOT.parent / "shared" / "reference"
    if not folder.is_dir():
        reason = f"The reference data is not at {folder}."
        if os.environ.get("JAXREG_REQUIRE_REFERENCE") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
    return folder
