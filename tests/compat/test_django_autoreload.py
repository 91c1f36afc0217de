import itertools
import os
import sys
import threading

from django_eddyq.compat.django_autoreload import get_restart_arguments, watch_source_files
from tests.support.waiting import wait_until


def test_watching_reports_a_changed_file_and_ends_when_the_callback_returns_true(tmp_path):
    source = tmp_path / "module.py"
    source.touch()
    changed_paths, modification_times = [], itertools.count(int(source.stat().st_mtime) + 1)

    def handle_change(path):
        changed_paths.append(path)
        return path == source

    def touch_and_check():
        os.utime(source, (0, next(modification_times)))
        return not watcher.is_alive()

    watcher = threading.Thread(target=watch_source_files, args=([tmp_path], handle_change), daemon=True)
    watcher.start()
    wait_until(touch_and_check)
    assert changed_paths[-1] == source


def test_restart_arguments_repeat_the_command_line(monkeypatch):
    monkeypatch.setattr(sys, "argv", [__file__, "runworkers", "--reload"])
    arguments = get_restart_arguments()
    assert (arguments[0], arguments[-2:]) == (sys.executable, ["runworkers", "--reload"])
