import io
import json
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.metrics import MetricsFilter
from apache_beam.testing.test_pipeline import TestPipeline
from apache_beam.testing.util import assert_that, equal_to
from PIL import Image

from beam_pipelines import LocalRunner, open_dataset
from examples.own_pipeline import Thumbnails
from tests.inputs import class_folders, image_bytes, write_files
from transforms import Sample


def flat_png():
    encoded = io.BytesIO()
    Image.new("RGB", (24, 16), (200, 10, 90)).save(encoded, "PNG")
    return encoded.getvalue()


def outcome(sample):
    if sample.drop:
        return sample.key, "rejected" if sample.drop.rejected else f"filtered by {sample.drop.reason}"
    return sample.key, Image.open(io.BytesIO(sample.data)).size


def test_flat_pictures_are_filtered_and_counted_and_damaged_ones_rejected():
    samples = [Sample("busy", image_bytes(0)), Sample("flat", flat_png()), Sample("cut", image_bytes(1)[:99])]
    pipeline = TestPipeline(runner=LocalRunner(1))
    outcomes = pipeline | beam.Create(samples) | Thumbnails(side=8, least=4.0) | beam.Map(outcome)
    assert_that(outcomes, equal_to([("busy", (8, 8)), ("flat", "filtered by DropFlat"), ("cut", "rejected")]))
    (counter,) = pipeline.run().metrics().query(MetricsFilter().with_name("flat"))["counters"]
    assert counter.committed == 1


def test_the_script_writes_a_dataset_that_accounts_for_every_picture(tmp_path):
    files = class_folders(tmp_path / "in", {"cat": 3, "dog": 2})
    write_files(tmp_path / "in", {"dog/flat.png": flat_png()})
    script = [sys.executable, "-m", "examples.own_pipeline", tmp_path / "in", tmp_path / "out", "--side=8"]
    subprocess.run(script, cwd=Path(__file__).parents[2], check=True, timeout=300)
    shapes = {record.key: record.pixels().shape for record in open_dataset(tmp_path / "out")}
    assert shapes == dict.fromkeys(files, (8, 8, 3))
    assert json.loads((tmp_path / "out" / "manifest.json").read_text())["filtered"] == 1
