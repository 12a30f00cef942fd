import pytest

from tilec.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in a directory of its own, checks its status and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as caught:
            main(arguments)
        printed = "".join(capsys.readouterr())
        assert caught.value.code == status, printed
        return printed

    return run
