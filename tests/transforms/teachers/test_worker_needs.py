"""What Dataflow's workers are told to install for a teacher, with made-up packages on the path."""

import h5py
import pytest

from beam_pipelines.job.job import make_job
from beam_pipelines.options import Options
from beam_pipelines.pipeline.dataflow.requirements import worker_needs
from tests.inputs import class_folders, write_files


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(name, module, installer="pip", from_folder=False):
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n",
            "INSTALLER": f"{installer}\n",
            "top_level.txt": module,
        } | ({"direct_url.json": '{"url": "file:///build"}'} if from_folder else {})
        folder = f"{name.replace('-', '_')}-1.2.dist-info"
        write_files(tmp_path / "site", {f"{folder}/{file}": text.encode() for file, text in files.items()})
        (tmp_path / "site" / f"{module}.py").touch()
        monkeypatch.syspath_prepend(tmp_path / "site")

    return write


@pytest.fixture
def needs(tmp_path):
    class_folders(tmp_path / "in", {"a": 1})

    def of(teacher, **flags):
        places = {"input": tmp_path / "in", "output": tmp_path / "out", "teacher": f"{tmp_path}/{teacher}"}
        return worker_needs(make_job(Options.from_flags(**places, **flags), ()), ())

    return of


@pytest.mark.parametrize(("version", "is_needed"), [("2.15.0", True), ("3.1.0", False)])
def test_a_file_of_keras_2_needs_tf_keras(install, needs, tmp_path, version, is_needed):
    install("tf_keras", "tf_keras")
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file.attrs.update(keras_version=version, model_config="{}")
    assert ("tf_keras==1.2" in needs("net.h5").requirements) == is_needed


def test_one_of_two_builds_is_chosen_and_a_gpu_gets_cudas_libraries(install, needs, tmp_path):
    install("onnxruntime", "onnxruntime")
    install("onnxruntime-gpu", "onnxruntime")
    (tmp_path / "net.onnx").touch()
    on_cpu, on_gpu = needs("net.onnx"), needs("net.onnx", teacher_device="cuda")
    assert [name for name in on_cpu.requirements if "onnx" in name] == ["onnxruntime==1.2"]
    assert on_cpu.notices[0].endswith("The workers get onnxruntime.")
    assert [name for name in on_gpu.requirements if "onnx" in name] == ["onnxruntime-gpu[cuda,cudnn]==1.2"]


def test_an_import_is_pinned_or_named(install, needs, tmp_path):
    install("from-conda", "from_conda", installer="conda", from_folder=True)
    install("checkout", "checkout", from_folder=True)
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "net.py").write_text("import from_conda, checkout, neighbour, not_here_either\n")
    found = needs("net.py:model")
    assert "from-conda==1.2" in found.requirements
    assert [notice.split()[3] for notice in found.notices] == ["checkout,", "neighbour,"]
