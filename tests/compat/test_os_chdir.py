import contextlib
import os
from pathlib import Path

from django_eddyq.compat.os_chdir import change_directory_without_hook, install_chdir_hook


def test_hook_runs_before_each_change_unless_it_is_bypassed(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("chdir", "fchdir"):
        monkeypatch.setattr(os, name, getattr(os, name))  # Removes the hook after the test.
    directories = []
    install_chdir_hook(lambda: directories.append(Path.cwd()))
    with contextlib.chdir(tmp_path.parent):
        pass
    change_directory_without_hook(str(tmp_path.parent))
    assert directories == [tmp_path, tmp_path.parent]
    assert Path.cwd() == tmp_path.parent
