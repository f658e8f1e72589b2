import pytest

from beam_pipelines.wording import first_of, printable


def test_a_long_list_says_how_many_are_not_shown():
    assert (first_of("abc", 2), first_of("ab", 2)) == ("a, b and 1 more", "a, b")


def test_what_would_move_other_text_is_spelled_out():
    assert printable("a\n\x1b[2J\u202eb\udcff") == r"a\n\x1b[2J\u202eb\udcff"


@pytest.mark.parametrize("name", ["山田\u3000太郎", "no\xa0break", "می\u200cروم"])
def test_the_spaces_and_joiners_of_real_names_stay(name):
    assert printable(name) == name
