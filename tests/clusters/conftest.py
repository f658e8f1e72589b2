import pytest

from tests.clusters.jobs import Conversion, write_images
from tests.outputs import contents


@pytest.fixture(scope="package")
def images(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="package")
def local_contents(images, tmp_path_factory):
    """Gives the files that the local runner writes with some flags."""

    def convert(*flags):
        output = tmp_path_factory.mktemp("local") / "out"
        return contents(Conversion(images, output, "--runner=DirectRunner", *flags).finish().output)

    return convert
