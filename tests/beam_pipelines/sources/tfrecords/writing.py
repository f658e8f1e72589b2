"""TFRecord files, written by TensorFlow."""

import pickle

import numpy as np

from beam_pipelines.sources.tfrecords.folders import open_folder
from beam_pipelines.sources.tfrecords.source import TFRecordSource
from tests.beam_pipelines.sources.reading import reading_options


def write_examples(tf, path, examples, compression=""):
    """Each example is a dictionary of values or lists. Returns the records' offsets, and the end."""
    offsets = [0]
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for values in examples:
            example = tf.train.Example()
            for name, value in values.items():
                items = value if isinstance(value, list) else [value]
                kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(items[0])]
                getattr(example.features.feature[name], kind).value.extend(items)
            writer.write(payload := example.SerializeToString())
            offsets.append(offsets[-1] + len(payload) + 16)
    return offsets


def opened(path, **options):
    """The source of a file or a folder, as a worker gets it."""
    opener = open_folder if path.is_dir() else TFRecordSource
    return pickle.loads(pickle.dumps(opener(str(path), reading_options(**options))))


def stands_at_its_origin(sample):
    stored = np.fromfile(sample.origin.path, np.uint8, len(sample.data), offset=sample.origin.offset)
    return stored.tobytes() == sample.data == sample.origin.data
