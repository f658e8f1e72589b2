import re

import pytest

from beam_pipelines.options import Options
from tests.manual.pages import PAGES, anchors_in, examples_in, links_in, read

PAGE = """\
# The `--size` flag, again
```sh
# A comment, and [no](link.md)
anything at \\
    all
```
1. Indented:
   ```text
   $ beam-pipelines info out
   Its output
   pip install .
   ```
```python
print(1)
```
| `beam-pipelines ops "flip\\|grayscale"` | `beam-pipelines info DIR`, `python -m beam_pipelines.convert` |
## Twice
## Twice
[Here](#twice-1), ![there](a.png), [`code`](b.md#c) and [away](https://example.com).
"""


def test_commands_links_and_anchors_are_found_wherever_they_stand():
    assert list(examples_in(PAGE, "a.md")) == [
        ("a.md:2", False, ["anything at all"]),
        ("a.md:8", False, ["beam-pipelines info out", "pip install ."]),
        ("a.md:13", True, ["print(1)\n"]),
        ("a.md:16", False, ['beam-pipelines ops "flip|grayscale"']),
    ]
    assert links_in(PAGE) == ["#twice-1", "a.png", "b.md#c"]
    assert list(anchors_in(PAGE)) == ["the---size-flag-again", "twice", "twice-1"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_in(read(target)))

    assert [link for link in links_in(read(page)) if not resolves(link)] == []


def test_every_flag_of_convert_is_mentioned():
    mentioned = {name for page in PAGES for name in re.findall(r"--(\w+)", read(page))}
    assert [name for name, _, _ in Options().flags() if name not in mentioned] == []
