import os
import signal
from pathlib import Path

import pytest

# Before any library is imported: no test may look for cloud credentials or report anything.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_DATASETS_OFFLINE="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    TF_CPP_MIN_LOG_LEVEL="3",
)

# A shell starts background commands with Ctrl-C ignored, and jobs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus is not at ../shared/corpus")
    return folder


@pytest.fixture(scope="session")
def tf():
    """TensorFlow, the independent reader of what we write."""
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def mxnet_python():
    """The interpreter of an environment with MXNet, which needs an older NumPy than TensorFlow does."""
    python = os.environ.get("MXNET_PYTHON")
    if not python:
        pytest.skip("MXNET_PYTHON does not name the interpreter of an environment with mxnet==1.9.1")
    return python


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "mxnet_python" in item.fixturenames:
            item.add_marker(pytest.mark.frameworks)
