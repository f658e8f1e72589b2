"""A teacher in a bucket, which the trial run and each worker find from processes of their own."""

from beam_pipelines import open_dataset, storage
from tests.inputs import class_folders
from tests.outputs import run_command


def test_the_processes_of_a_machine_share_one_download(store, tmp_path):
    class_folders(tmp_path / "in", {"cat": 4})
    storage.write(f"{store.url}/net.py", b"def model(batch):\n    return batch[:, 0, 0] * 0 + 7\n")
    places = "--input", tmp_path / "in", "--output", tmp_path / "out"
    done = run_command("convert", *places, "--teacher", f"{store.url}/net.py:model", "--direct_num_workers=2")
    assert done.returncode == 0, done.stderr
    assert [record.embedding.tolist() for record in open_dataset(tmp_path / "out")] == [[7, 7, 7]] * 4
    assert sum(asked.kind == "read" and "net.py" in asked.target for asked in store.proxy.requests) == 1
