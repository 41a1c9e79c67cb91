import subprocess
import sys
import zipfile
from email.parser import Parser
from pathlib import Path

ROOT = Path(__file__).parents[2]
WITHOUT_FRAMEWORKS = """
import sys
sys.modules.update(torch=None, numpy=None, pandas=None)
from IPython.core.interactiveshell import InteractiveShell
for cell in ("%load_ext nbmem", "%%memprofile\\nx = 1", "bytearray(2**50)", "%nbmem report page.html"):
    InteractiveShell.instance().run_cell(cell, store_history=True)
print(sys.modules["nbmem"].__file__)
"""


def test_the_wheel_is_whole_and_works_outside_the_checkout_without_torch(tmp_path, monkeypatch):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert (tmp_path / "nbmem/py.typed").exists()
    assert list(tmp_path.glob("*.data/data/share/jupyter/labextensions/nbmem/package.json"))
    metadata = Parser().parsestr(next(tmp_path.glob("*.dist-info/METADATA")).read_text(encoding="utf-8"))
    assert all("extra ==" in needed for needed in metadata.get_all("Requires-Dist") if needed.startswith("torch"))

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_FRAMEWORKS], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert "Out of host memory" in done.stdout and "carrying on without it" not in done.stderr
    assert done.stdout.splitlines()[-1] == str(tmp_path / "nbmem/__init__.py")
    assert "bytearray" in (tmp_path / "page.html").read_text(encoding="utf-8")
