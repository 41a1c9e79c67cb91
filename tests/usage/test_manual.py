import re
import runpy
from pathlib import Path

import pytest

from nbmem.ipython.options import NbMem

ROOT = Path(__file__).parents[2]


def test_the_page_of_causes_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_causes.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run docs/generate_causes.py"


def test_every_option_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in NbMem.class_trait_names(config=True) if f"| `{name}` |" not in reference] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
