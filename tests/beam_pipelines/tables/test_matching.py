import pytest

from beam_pipelines import UsageError
from beam_pipelines.tables.matching import Matcher, Spelling, find_spelling

KEYS = ["cat/007.jpg", "cat/cafe\u0301.jpg", "dog/8.png"]


def match(names, keys=KEYS):
    def rooted():
        return [("/data/train", keys)]

    if (found := Matcher(rooted, Spelling()).find(names)).max() == -1:
        found = Matcher(rooted, find_spelling("labels.csv", lambda: [names], rooted, len(keys))).find(names)
    return found.tolist()


@pytest.mark.parametrize(
    "names",
    [
        ["dog/8.png", "cat/café.jpg"],
        ["dog\\8.png", ".\\cat\\café.jpg"],
        ["8.png", "café.jpg"],
        ["8", "cat/café"],
        ["train/dog/8.png", "/data/train/cat/café.jpg"],
        ["C:\\old\\dog\\8.png", "C:\\old\\cat\\café.jpg"],
        ["images/dog/8", "images/cat/café"],
        ["8.jpeg", "café.jpeg"],
        ["DOG/8.PNG", "CAT/CAFÉ.JPG"],
    ],
)
def test_names_match_however_they_are_spelled(names):
    assert match(names) == [2, 1]


def test_a_missing_file_does_not_borrow_a_namesake_in_another_folder():
    assert match(["cat/007.jpg", "cat/8.png"]) == [0, -1]
    assert match(["/old/train/1.jpg", "/old/test/2.jpg"], ["1.jpg", "2.jpg"]) == [0, -1]


def test_a_whole_key_wins_over_the_end_of_a_path():
    assert match(["1.jpg"], ["a/1.jpg", "1.jpg"]) == [1]


@pytest.mark.parametrize("keys", [["a/1.jpg", "b/1.jpg"], ["1.jpg", "1.png"]])
def test_a_name_that_fits_two_images_is_refused(planned, keys):
    with pytest.raises(UsageError, match=f"'1' fits several images, such as .*{keys[0]} and .*{keys[1]}"):
        planned(" ".join(keys), {"t.csv": "file,label\n1,cat\n"})


@pytest.mark.parametrize(("name", "hint"), [("7", "leading zeros"), ("dog/88.png", "the input 'dog/8.png'")])
def test_when_nothing_matches_the_nearest_cause_is_named(name, hint):
    with pytest.raises(UsageError, match=hint):
        match([name])
