"""The wheel holds all that is needed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_installed_wheel_checks_fillpad(tmp_path, pytestconfig):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"tilec/py.typed", "tilec_runtime/py.typed"} <= set(names)
    assert not [name for name in names if "__pycache__" in name]

    prefix = tmp_path / "an environment"
    venv.create(prefix)
    python = prefix / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel, cwd=tmp_path)
    # The dependencies are borrowed. The .pth files among them, one of which leads to the checkout, are not read.
    (site_packages,) = prefix.glob("lib/python*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    assert run(python, "-c", "import tilec; print(tilec.__file__)", cwd=tmp_path).startswith(str(prefix))
    # Without values, it makes a build for nearly each of the golden's cases.
    values = [] if pytestconfig.getoption("exhaustive") else ["x=random:37x45:fp32", "valid_shape=(20,24)"]
    assert "agrees with the golden" in run(prefix / "bin" / "tilec", "check", "fillpad", *values, cwd=tmp_path)
