import pytest

from fanout_platform.errors import Unavailable
from fanout_platform.local import conda, programs


def test_an_interrupted_install_is_done_afresh_and_then_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(programs, "cache", lambda: tmp_path)

    def interrupted(directory):
        (directory / "half").touch()
        raise OSError("No space left on device")

    with pytest.raises(Unavailable, match="No space left"):
        programs.cached("tool", ["1"], interrupted)
    directory = programs.cached("tool", ["1"], lambda directory: (directory / "whole").touch())
    assert not (directory / "half").exists()
    assert "Installing tool" in capsys.readouterr().err

    assert programs.cached("tool", ["1"], interrupted) == directory
    assert (directory / "whole").exists()
    assert capsys.readouterr().err == ""


def test_a_failed_install_names_its_cause_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "cache", lambda: tmp_path)
    with pytest.raises(Unavailable) as refusal:
        conda.install("broken", "postgresql[colour=red]")
    assert refusal.value.code == "install_failed"
    assert "colour" in refusal.value.detail
    assert "\n" not in refusal.value.detail
