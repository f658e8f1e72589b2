import re
import tomllib

import pytest

from tests.manual import reference
from tests.manual.pages import PAGES, ROOT, anchors_in, examples_in, links_in, read

ARCHITECTURE = ROOT / "docs" / "architecture.md"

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


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_in(read(ROOT / "README.md"))}
    assert [page.name for page in PAGES if page not in linked] == ["README.md"]


def test_the_reference_is_current():
    assert read(reference.PAGE) == reference.reference(), "Run: python -m tests.manual.reference"


def test_the_architecture_page_lists_the_folders_in_the_order_that_is_enforced():
    contracts = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    layers = next(contract["layers"] for contract in contracts if "layers" in contract)
    folders = [layer for layer in layers if (ROOT / "beam_pipelines" / layer).is_dir()]
    assert re.findall(r"^\| \d+ \| `(\w+)/`", read(ARCHITECTURE), re.MULTILINE) == folders


def test_the_files_that_the_architecture_page_names_exist():
    folders = ("beam_pipelines", "transforms", "tests")
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", read(ARCHITECTURE))
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
