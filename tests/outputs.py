"""Running the product, and reading what it wrote without its help."""

import json
import subprocess
import sys

from beam_pipelines import convert_dataset
from beam_pipelines.pipeline.api import _options
from tests.suggestions import follow_remedies, following_choices

ONE_PROCESS = ["--direct_num_workers=1"]


def convert(input, output, **flags):
    """Converts in this process, which is quicker than starting workers once TensorFlow is loaded.

    Errors keep the words of the command line. Whatever the job suggests is followed, and must work.
    """

    def options():
        named = {name: flags[name] for name in flags.keys() - {"steps", "progress"}}
        return _options(input, output, named, (), bool(flags.get("steps")))[0]

    with following_choices(options, flags.get("steps", ())):
        result = convert_dataset.__wrapped__(input, output, beam_args=ONE_PROCESS, **flags)
    if not flags.get("plan_only"):
        follow_remedies(result, options, flags.get("steps", ()))
    return result


def command_line(*arguments):
    return [sys.executable, "-m", "beam_pipelines", *map(str, arguments)]


def run_command(*arguments, **details):
    return subprocess.run(command_line(*arguments), capture_output=True, text=True, timeout=300, **details)


def tf_examples(tf, path):
    """Every record of a TFRecord file as TensorFlow parses it: a list of values for each feature."""
    examples = []
    for payload in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        features = tf.train.Example.FromString(payload).features.feature
        examples.append({name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()})
    return examples


def tf_records(tf, folder, split="train"):
    """The records of a split in order, each feature's one value unwrapped and the key as text."""
    records = []
    for path in sorted(folder.glob(f"{split}-*.tfrecord")):
        for example in tf_examples(tf, path):
            record = {name: values if name == "attributes" else values[0] for name, values in example.items()}
            records.append(record | {"key": record["key"].decode("utf-8", "surrogateescape")})
    return records


def rejects(folder):
    lines = (folder / "rejects.jsonl").read_text(encoding="utf-8").splitlines()
    return {entry["key"]: entry["reason"] for entry in map(json.loads, lines)}


def data_files(files):
    """Less those that name the input and the times of its files."""
    assert "manifest.json" in files
    return {
        name: data
        for name, data in files.items()
        if name not in ("manifest.json", "index/origins.bin", "index/decisions.arrow")
    }


def contents(folder):
    """The bytes of every file below `folder`, hidden ones too."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
