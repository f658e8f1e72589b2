import pytest

from beam_pipelines import JobError
from tests.inputs import Listed
from tests.outputs import convert


def test_a_split_is_not_lost_to_rejects_unless_the_user_accepts_them(tmp_path):
    source = Listed([("a", 0, "train"), ("b", 0, "train"), ("bad1", 0, "test"), ("bad2", 0, "test")])
    with pytest.raises(JobError, match=r"(?s)nothing of the split test.*--max_rejects 2"):
        convert(source, tmp_path)
    assert list(convert(source, tmp_path, max_rejects=2).splits) == ["train"]
