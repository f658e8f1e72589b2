import pytest
import yaml

from beam_pipelines import UsageError, cli, convert_dataset, from_paths, open_dataset
from beam_pipelines.options import Options
from beam_pipelines.options.config import config_of, config_text, with_config
from tests.inputs import class_folders
from tests.outputs import ONE_PROCESS, contents, convert


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos", {"cat": 6, "dog": 6})


def read(tmp_path, text, encoding="utf-8", beam_args=(), **flags):
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    flags, beam_args = with_config("job.yaml", flags, beam_args)
    return Options.from_flags(**flags), beam_args


def test_the_command_line_overrides_the_file(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "input: [elsewhere]\noutput: out\nsize: 8\nseed: 3\ndedupe: true\ndirect_num_workers: 1\n"
    )
    assert cli.run(["convert", "--config", "job.yaml", "--size=12", "--input=photos", "--dedupe=false"]) == 0
    dataset = open_dataset("out")
    assert (len(dataset), dataset[0].width) == (12, 12)
    assert yaml.safe_load(config_text(dataset.manifest.config)) == {
        "input": [str(tmp_path / "photos")],
        "seed": 3,
        "size": 12,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_they_would_on_the_command_line(tmp_path, encoding):
    text = """\
        # A remark
        input: {train: photos, val: bébé}
        --job-tag: 1.10
        label_column: no
        limit: 010
        split: {validation: 10%, test: 0.2}
        keep_columns: [a, b]
        exclude: '*.png'
        size:
        ops: >
          center_crop|flip
        runner: DirectRunner
        experiments: [one, two]
        save_main_session: true
        streaming: false
    """.replace("\n", "\r\n")
    options, beam_args = read(tmp_path, text, encoding, beam_args=["--runner=FlinkRunner"])
    assert options == Options.from_flags(
        input=["train=photos", "val=bébé"],
        job_tag="1.10",
        label_column="no",
        limit=10,
        split="validation=0.1,test=0.2",
        keep_columns="a,b",
        exclude="*.png",
        ops="center_crop|flip",
    )
    assert beam_args == [
        "--runner=FlinkRunner",
        "--experiments=one",
        "--experiments=two",
        "--save_main_session",
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("seed: 1\nsise: 8", "line 2: There is no flag --sise"),
        ("input: a\ninput: b", "line 2: input is given twice"),
        ("dedupe: 'false'", "dedupe is a switch"),
        ("output: [a, b]", "output takes one value"),
        ("input: [[a]]", "expected a value"),
        ("input: &a [*a]", "expected a value"),
        ("exclude: *.png", "line 1, is not YAML.*single quotes"),
        ("input:\n\t- a", "line 2, is not YAML.*Indent with spaces"),
        ("--size 256", "a flag on each line"),
        ("", "a flag on each line"),
        ("job_tag: é", "Save it as UTF-8"),
        pytest.param("#" * (2 << 20), "over 1 MiB", id="large"),
        pytest.param("input: " + "[" * 5000, "is not YAML", id="deep"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        read(tmp_path, text, "cp1252")


def test_every_kind_of_value_is_recorded_as_it_is_read(tmp_path):
    options = Options.from_flags(
        input=["val=photos", "more"],
        max_rejects="0.5%",
        split="validation=0.07,test=0.2",
        background="black",
        pixel_range="-1,1",
        label_file="a b.csv",
        label_delimiter="tab",
        label_separator="space",
        label_column="null",
        text_column="007",
        masks=["train=masks", "others"],
        shard_size="1MiB",
        fraction="1%",
        teacher="net.onnx",
        teacher_size="3x4",
        teacher_mean="1,2,3",
        step="steps.py:one",
        srgb=True,
    )
    assert read(tmp_path, config_text(config_of(options)))[0] == options


def test_beams_keys_are_not_recorded():
    flags = [*ONE_PROCESS, "--s3_secret_access_key=hush", "--s3_access_key_id=hush"]
    assert "hush" not in str(vars(convert_dataset("photos", "out", beam_args=flags)))


@pytest.mark.parametrize("command", ["convert", "embed"])
def test_a_dataset_is_made_again_from_its_manifest_in_another_folder(tmp_path, monkeypatch, capsys, command):
    (tmp_path / "mine.py").write_text("def mean(batch):\n    return batch.mean((1, 2))\n")
    convert("photos", "plain", size=8)
    flags = {
        "convert": ["--input=photos", "--ops=flip|resize(8)", "--views=2", "--split=test=4", "--seed=5"],
        "embed": ["--input=plain"],
    }[command]
    assert (
        cli.run([command, *flags, "--teacher=mine.py:mean", "--teacher_l2", "--output=out", *ONE_PROCESS])
        == 0
    )
    capsys.readouterr()
    assert cli.run(["info", "out", "--config"]) == 0
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["teacher"] == f"{tmp_path}/mine.py:mean"
    (tmp_path / "job.yaml").write_text(printed)
    monkeypatch.chdir(tmp_path / "photos")
    assert cli.run([command, "--config=../job.yaml", "--output=../again", *ONE_PROCESS]) == 0
    assert contents(tmp_path / "again") == contents(tmp_path / "out")


@pytest.mark.parametrize("flag", ["input", "step", "teacher"])
def test_a_job_with_parts_from_python_is_not_made_again_without_them(tmp_path, flag):
    given = {
        "input": {"input": from_paths(["photos/cat/000.jpg"])},
        "step": {"steps": [lambda sample: sample]},
        "teacher": {"teacher": lambda batch: batch.mean((1, 2))},
    }[flag]
    manifest = convert(**{"input": "photos", "output": "out"} | given)
    (tmp_path / "job.yaml").write_text(config_text(manifest.config))
    with pytest.raises(UsageError, match=f"{flag} was given from Python"):
        convert_dataset(None, "again", config="job.yaml")
