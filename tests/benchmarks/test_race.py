import sys

import pytest

from benchmarks.race import BenchmarkError, Lap, count_records, measure, race, table

RECORD = (3).to_bytes(8, "little") + b"crc." + b"abc" + b"crc."


def python(code):
    return [sys.executable, "-c", code]


def writing(content):
    return lambda output: python(
        f"import os; os.mkdir({str(output)!r}); open({str(output / 'a.tfrecord')!r}, 'wb').write({content!r})"
    )


def test_memory_is_that_of_the_largest_process_the_command_starts():
    ours = b"x" * 150_000_000
    child = python("b'x' * 80_000_000")
    lap = measure(python(f"import subprocess; subprocess.run({child!r})"))
    assert 80_000_000 < lap.peak_bytes < len(ours)


def test_a_failed_command_gives_no_figure():
    with pytest.raises(BenchmarkError, match="failed:\nno luck"):
        measure(python("raise SystemExit('no luck')"))


def test_everyone_must_write_every_record(tmp_path):
    contestants = {"whole": writing(RECORD * 2)}
    assert len(race(contestants, tmp_path / "out", records=2, rounds=2)["whole"]) == 2
    with pytest.raises(BenchmarkError, match="short wrote 1 records instead of 2"):
        race(contestants | {"short": writing(RECORD)}, tmp_path / "out", records=2, rounds=1)


def test_a_cut_record_is_not_counted(tmp_path):
    (tmp_path / "shard").write_bytes(RECORD + RECORD[:-1])
    with pytest.raises(BenchmarkError, match="ends inside a record"):
        count_records(tmp_path / "shard")


def test_the_table_has_median_times_ratios_and_the_highest_peak():
    results = {"a": [Lap(2, 10**8, 4), Lap(9, 3 * 10**8, 5), Lap(1, 10**8, 2)], "bb": [Lap(5, 4 * 10**7, 3)]}
    assert table(results).splitlines()[2:] == [
        "| a  | 2.00     | 1.00 to 9.00 | 1.00        | 4.00  | 1.00       | 300                 |",
        "| bb | 5.00     | 5.00 to 5.00 | 2.50        | 3.00  | 0.75       | 40                  |",
    ]
