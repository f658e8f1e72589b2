import io
import json

import numpy as np
import pytest
from PIL import Image

from beam_pipelines.errors import UsageError
from beam_pipelines.sources.tfrecords import source as tfrecord_source
from tests.beam_pipelines.sources.reading import (
    Planned,
    entries_of,
    image,
    make_files,
    overwrite,
    pixels,
    samples_of,
)
from tests.beam_pipelines.sources.tfrecords.writing import opened, write_examples

LEVELS = {level: pixels(level, 11, 2**level, 2**level, 3) for level in (2, 3)}
LABELS = [number % 4 for number in range(11)]


def write_stylegan(tf, folder, labels, shards=None):
    for level, images in LEVELS.items():
        planar = images.transpose(0, 3, 1, 2)
        examples = [{"shape": list(one.shape), "data": one.tobytes()} for one in planar]
        for shard in range(shards or 1):
            ending = f"{shard + 1}of{shards}" if shards else ""
            path = folder / f"ffhq-r{level:02d}.tfrecords{ending}"
            offsets = write_examples(tf, path, examples[shard :: shards or 1])
    with open(folder / "ffhq-rxx.labels", "wb") as file:
        np.save(file, np.float32(labels))
    return offsets


@pytest.mark.parametrize("shards", [None, 10])
@pytest.mark.parametrize(("resolution", "level"), [(None, 3), (4, 2)])
def test_stylegan_gives_one_level_with_its_labels(tf, tmp_path, monkeypatch, shards, resolution, level):
    monkeypatch.setattr(tfrecord_source, "PARTITION_BYTES", 500)
    write_stylegan(tf, tmp_path, np.eye(4)[LABELS], shards)
    source = opened(tmp_path, resolution=resolution)
    found = Planned(source)
    assert dict(zip(map(int, found.keys), found.labels, strict=True)) == dict(enumerate(LABELS))
    samples = samples_of(source)
    np.testing.assert_array_equal([samples[str(number)].pixels for number in range(11)], LEVELS[level])


def test_stylegan_labels_stay_with_their_images_after_damage(tf, tmp_path):
    vectors = np.arange(22).reshape(11, 2) / 4
    offsets = write_stylegan(tf, tmp_path, vectors)
    overwrite(tmp_path / "ffhq-r03.tfrecords", offsets[3] - 9, bytes(20))
    found = {int(sample.key): sample.attributes.tolist() for sample in Planned(tmp_path).samples}
    assert found == {number: vectors[number].tolist() for number in range(11) if number not in (2, 3)}


def test_stylegan_without_the_side_or_a_shard_or_enough_labels(tf, tmp_path):
    write_stylegan(tf, tmp_path, np.eye(4)[LABELS[:9]], shards=2)
    assert "9 rows, but there are 11 images" in opened(tmp_path).notices[0]
    assert sorted(entry.key for entry in entries_of(opened(tmp_path)) if entry.fault) == ["10", "9"]
    with pytest.raises(UsageError, match=r"--resolution 16: .* has 4, 8"):
        opened(tmp_path, resolution=16)
    (tmp_path / "ffhq-r03.tfrecords2of2").unlink()
    with pytest.raises(UsageError, match="one whole set of files for the resolution 8"):
        opened(tmp_path)


@pytest.mark.frameworks
def test_a_folder_that_tfds_prepared(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    images = {"train": pixels(0, 9, 5, 7, 3), "test": pixels(1, 2, 5, 7, 3)}

    class Pets(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "photo": tfds.features.Image(),
                "about": {"kind": tfds.features.ClassLabel(names=["dog", "cat"])},
                "id": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {split: self._generate_examples(split) for split in images}

        def _generate_examples(self, split):
            for number, photo in enumerate(images[split]):
                yield number, {"photo": photo, "about": {"kind": number % 2}, "id": str(number)}

    config = tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
    Pets(data_dir=tmp_path).download_and_prepare(download_config=config)
    source = opened(tmp_path / "pets")
    found = Planned(source)
    assert (found.classes, len(source.notices)) == (["dog", "cat"], 1)
    assert sorted(zip(found.keys, found.labels, strict=True)) == [
        (f"{split}/{n}", n % 2) for split in sorted(images) for n in range(len(images[split]))
    ]
    for name, sample in samples_of(source).items():
        split, number = name.split(":")
        np.testing.assert_array_equal(Image.open(io.BytesIO(sample.data)), images[split][int(number)])


def test_a_tfds_folder_with_faults(tf, tmp_path):
    offsets = write_examples(tf, tmp_path / "d-test.tfrecord-00001-of-00002", [{"image": image()}] * 2)
    split = {"name": "test", "shardLengths": ["0", "3"], "numBytes": str(3 * (offsets[1] - 16))}

    def described(**changes):
        (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "d", "splits": [split]} | changes))
        return opened(tmp_path)

    with pytest.raises(UsageError, match="test shards .* are smaller .* records are lost"):
        described()
    split |= {"shardLengths": ["0", "2"], "numBytes": str(2 * (offsets[1] - 16))}
    assert list(samples_of(described())) == [
        f"test:d-test.tfrecord-00001-of-00002@{at}" for at in offsets[:2]
    ]
    for changes, message in (
        ({"name": "e"}, "e-test.* missing"),
        ({"fileFormat": "parquet"}, "holds parquet files"),
        ({"splits": [{"shardLengths": ["1"]}]}, "metadata .* is damaged"),
    ):
        with pytest.raises(UsageError, match=message):
            described(**changes)


def test_other_folders_are_left_to_others(tmp_path):
    make_files(tmp_path, "cat/1.png", "1.0.0/2.png")
    (tmp_path / "dataset_info.json").write_text('{"splits": {"train": {"num_examples": 2}}}')
    assert opened(tmp_path) is None
