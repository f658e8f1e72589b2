"""What every kind of teacher shares: its input, the options on its output and its files."""

import io

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.base import ModelHandler, PredictionResult
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.test_pipeline import TestPipeline
from apache_beam.testing.util import assert_that, equal_to
from PIL import Image

from tests.inputs import image_bytes, write_files
from transforms.decoding import Decoding
from transforms.errors import BadImage, SetupError
from transforms.sample import Drop, Sample
from transforms.teachers import Teacher
from transforms.teachers.dofn import Embed
from transforms.teachers.feed import Feed
from transforms.teachers.files import find_model
from transforms.teachers.inference import load

# One row of two pixels.
PAIR = Sample.from_pixels("pair", np.array([[[10, 20, 30], [50, 60, 70]]], np.uint8))


def embedding(sample, model=lambda batch: batch, **settings):
    (result,) = load(Teacher(model, **settings)).embed([sample], Decoding(3))
    return result.embedding


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [10, 20, 30, 50, 60, 70]),
        ({"layout": "NCHW"}, [10, 50, 20, 60, 30, 70]),
        ({"mean": 10, "scale": 20}, [0, 0.5, 1, 2, 2.5, 3]),
        ({"bgr": True, "mean": (30, 10, 0), "scale": (1, 2, 10), "layout": "NCHW"}, [0, 40, 5, 25, 1, 5]),
        ({"flip": True}, [30, 40, 50, 30, 40, 50]),
        ({"flip": True, "l2": True}, [0.3, 0.4, 0.5, 0.3, 0.4, 0.5]),
        ({"flip": True, "l2": True, "scale": 1e-30}, [0.3, 0.4, 0.5, 0.3, 0.4, 0.5]),
        ({"channels": 1}, [18, 58]),
    ],
)
def test_settings_do_what_hand_arithmetic_says(settings, expected):
    np.testing.assert_allclose(embedding(PAIR, **settings), expected, rtol=1e-6)


def test_another_size_is_stretched_as_pillow_would():
    data = image_bytes(1, (40, 24), "PNG")
    expected = Image.open(io.BytesIO(data)).resize((10, 16), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(embedding(Sample("a", data), size=(10, 16)), np.ravel(expected), atol=1)


def test_a_sliver_is_rejected_before_a_models_own_resizing():
    feed = Feed("NHWC", (8, 8), fit=lambda pixels: pixels[:1, :1])
    with pytest.raises(BadImage, match="too narrow"):
        feed.pixels(Sample.from_pixels("line", np.zeros((1, 1001, 3), np.uint8)), Decoding(3))


def test_grey_is_repeated_and_alpha_blended_on_white():
    assert embedding(Sample.from_pixels("grey", np.array([[9]], np.uint8))).tolist() == [9, 9, 9]
    clear = Sample.from_pixels("alpha", np.array([[[0, 0, 255, 51]]], np.uint8))
    assert embedding(clear).tolist() == [204, 204, 255]


def test_a_zero_vector_cannot_be_normalised_and_is_rejected():
    (result,) = load(Teacher(np.zeros_like, l2=True)).embed([PAIR], Decoding(3))
    assert result.embedding is None and result.drop == Drop("its embedding is not finite", rejected=True)


def test_outputs_are_chosen_by_name_or_number():
    def two(batch):
        return {"low": batch.min(axis=(1, 2)), "high": batch.max(axis=(1, 2))}

    assert embedding(PAIR, two).tolist() == [10, 20, 30]
    assert embedding(PAIR, two, output="high").tolist() == [50, 60, 70]
    assert embedding(PAIR, lambda batch: tuple(two(batch).values()), output=1).tolist() == [50, 60, 70]
    with pytest.raises(SetupError, match="instead of a row for each"):
        embedding(PAIR, np.ravel)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (["n", 3, 96, 112], Feed("NCHW", (112, 96))),
        ([1, 28, 28, 1], Feed("NHWC", (28, 28), 1, fixed_batch=1)),
        ([None, None, None, 3], Feed("NHWC")),
        ([], Feed("NCHW")),
    ],
)
def test_a_declared_shape_gives_layout_size_and_batch(shape, expected):
    assert Feed.declared(shape, "float32", "NCHW") == expected


class Brightest(ModelHandler):
    def load_model(self):
        return np.max

    def run_inference(self, batch, model, inference_args=None):
        return [PredictionResult(image, model(image, axis=(0, 1))) for image in batch]


@pytest.mark.parametrize("model", [lambda batch: batch.max(axis=(1, 2)), Brightest()])
def test_the_dofn_takes_mixed_sizes_and_passes_dropped_samples_and_timestamps(model):
    samples = [Sample.from_pixels(str(n), np.full((1 + n % 2, 2), n, np.uint8)) for n in range(7)]
    samples += [Sample("7").filtered("small"), Sample("8", b"text")]
    expected = [(n, [n] * 3, None) for n in range(7)]
    expected += [(7, None, "small"), (8, None, "not an image of a known format")]

    def described(sample, time=beam.DoFn.TimestampParam):
        values = None if sample.embedding is None else sample.embedding.tolist()
        return int(time), values, sample.drop and sample.drop.reason

    with TestPipeline(runner=FnApiRunner()) as pipeline:
        results = (
            pipeline
            | beam.Create(samples)
            | beam.Map(lambda sample: beam.window.TimestampedValue(sample, int(sample.key)))
            | beam.ParDo(Embed(Teacher(model, batch_size=3)))
            | beam.Map(described)
        )
        assert_that(results, equal_to(expected))


def test_a_remote_model_is_what_fetch_gives_and_is_checked_against_its_hash(tmp_path):
    def fetch(url, beside):
        asked.append([url, *beside])
        return tmp_path / url.removeprefix("gs://bucket/")

    asked, url = [], "gs://bucket/net.onnx"
    write_files(tmp_path, {"net.onnx": b"graph", "net.onnx.data": b"weights"})
    first = find_model(url, fetch=fetch)
    assert asked == [[url, f"{url}.data", f"{url}_data"]]
    assert (first.kind, first.reference, len(first.paths)) == ("onnx", url, 2)
    sha256 = first.checked_sha256(None)
    (tmp_path / "net.onnx.data").write_bytes(b"other weights")
    with pytest.raises(SetupError, match="net.onnx has changed"):
        find_model(url, fetch=fetch).checked_sha256(sha256)
    with pytest.raises(SetupError, match="does not exist"):
        find_model("gs://bucket/absent.onnx", fetch=fetch)
    with pytest.raises(SetupError, match="give Teacher a fetch"):
        find_model(url)


def test_a_teacher_given_another_function_does_not_keep_the_loaded_one():
    ones = Teacher(np.ones_like)
    images = PAIR.pixels[None]
    assert load(ones).outputs(images).all()
    assert not load(ones.replace(model=np.zeros_like)).outputs(images).any()


def test_a_failure_names_the_size_of_the_batch():
    with pytest.raises(SetupError, match="2x1 images in a batch of 1 .*--teacher_batch_size"):
        embedding(PAIR, lambda batch: batch.reshape(4, -1))


def test_running_out_of_memory_is_found_anywhere_in_the_message():
    def exhausted(batch):
        raise RuntimeError("Non-zero status code. " * 20 + "Failed to allocate memory for requested buffer")

    with pytest.raises(SetupError, match="ran out of memory. Lower --teacher_batch_size"):
        embedding(PAIR, exhausted)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [3, 3, 1]), ({"batch_size": 8}, [3, 3, 1]), ({"size": 4, "batch_size": 8}, [7])],
)
def test_a_batch_is_bounded_by_its_bytes(monkeypatch, settings, expected):
    def first_pixel(batch):
        counts.append(len(batch))
        return batch[:, 0, 0]

    counts = []
    monkeypatch.setattr("transforms.teachers.inference.MOST_BATCH_BYTES", 3 * (4 * 4 * 3) * 4)
    samples = [Sample.from_pixels(str(n), np.full((4, 4, 3), n, np.uint8)) for n in range(7)]
    results = load(Teacher(first_pixel, **settings)).embed(samples, Decoding(3))
    assert counts == expected
    assert [result.embedding.tolist() for result in results] == [[n] * 3 for n in range(7)]
