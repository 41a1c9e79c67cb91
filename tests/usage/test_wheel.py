import os
import shutil
import subprocess
import sys
import zipfile
from email.parser import Parser
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITHOUT_FRAMEWORKS = """
import sys
class NoNumpy:
    def find_spec(name, *rest):
        if name == "numpy":
            raise ModuleNotFoundError(name)
sys.meta_path[:] = [finder for finder in sys.meta_path if "Editable" not in repr(finder)]
sys.modules.update(torch=None, pandas=None)
sys.meta_path.insert(0, NoNumpy)
from IPython.core.interactiveshell import InteractiveShell
for cell in ("%load_ext nbmem", "%%memprofile\\nx = 1", "%nbmem", "bytearray(2**50)", "%nbmem report page.html"):
    InteractiveShell.instance().run_cell(cell, store_history=True)
print(sys.modules["nbmem"].__file__)
"""


@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_wheel_is_whole_and_works_outside_the_checkout_without_torch(tmp_path, monkeypatch, has_compiler):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.so", "build", "tests"))
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    compiler = {} if has_compiler else {"CC": "no-such-compiler"}
    subprocess.run(build, check=True, capture_output=True, env=os.environ | compiler)
    is_native = has_compiler and sys.platform == "linux"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert (tmp_path / "nbmem/py.typed").exists() and (tmp_path / "nbmem/_native.abi3.so").exists() == is_native
    assert list(tmp_path.glob("*.data/data/share/jupyter/labextensions/nbmem/package.json"))
    metadata = Parser().parsestr(next(tmp_path.glob("*.dist-info/METADATA")).read_text(encoding="utf-8"))
    assert all("extra ==" in needed for needed in metadata.get_all("Requires-Dist") if needed.startswith("torch"))

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_FRAMEWORKS], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert "Out of host memory" in done.stdout and "carrying on without it" not in done.stderr
    assert ("without its C extension" in done.stdout) != is_native
    assert done.stdout.splitlines()[-1] == str(tmp_path / "nbmem/__init__.py")
    assert "bytearray" in (tmp_path / "page.html").read_text(encoding="utf-8")
