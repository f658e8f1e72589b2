"""The inputs of the pages on columns, updating and repeating a job."""

from tests.inputs import image_bytes

KEYS = [f"{('cat', 'dog', 'fox')[n % 3]}/{n:03d}.jpg" for n in range(24)]
STEPS = "def not_dark(sample):\n    return sample if sample.pixels.mean() > 16 else None\n"


def _visits(path):
    rows = (f"{key},{key[:3]},P{n // 2},{20 + n},Seen on day {n}\n" for n, key in enumerate(KEYS))
    path.write_text("file,label,patient,age,remark\n" + "".join(rows))


def _hub_repository(path):
    import pyarrow.parquet

    (path / "data").mkdir(parents=True)
    table = pyarrow.table({"image": [{"bytes": image_bytes(0), "path": None}], "label": [0]})
    pyarrow.parquet.write_table(table, path / "data/train-00000-of-00001.parquet")


BUILDERS = {
    "visits.csv": _visits,
    "fixes.csv": lambda path: path.write_text(f"{KEYS[0]},dog\n"),
    "job.yaml": lambda path: path.write_text("size: 64\nsplit: {validation: 0.1}\n"),
    "steps.py:not_dark": lambda path: path.with_name("steps.py").write_text(STEPS),
    "hub_repository": _hub_repository,
    "digits.csv": lambda path: path.write_text("".join(f"{n}{',0,255' * 392}\n" for n in range(3))),
}
NOT_RUN = {
    r"^python -m examples\.celeba_hq": "Needs CelebA. On made-up deltas: tests/examples/test_celeba_hq.py"
}
