import pytest

from django_eddyq import control
from tests.testapp.tasks import noop

pytestmark = pytest.mark.stores("sqlite")


def test_a_pattern_is_paused_and_resumed_on_the_groups_page(superuser):
    noop.using(group="tenant:1").enqueue()
    assert superuser.get("group/", group="tenant:*").get_values("button", "aria-label")[-2:] == [
        "Pause tenant:*",
        "Pause tenant:1",
    ]

    page = superuser.post("group/pause/", name="tenant:*")
    assert "tenant:1 Paused by tenant:*" in page.text
    assert [label for label in page.get_values("button", "aria-label") if "Resume" in label] == ["Resume tenant:*"]
    assert "paused by the pattern 'tenant:*'" in superuser.post("group/resume/", name="tenant:1").text

    control.pause(group="tenant:1")
    assert "still paused by “tenant:*”" in superuser.post("group/resume/", name="tenant:1").text
    assert "Resumed group “tenant:*”" in superuser.post("group/resume/", name="tenant:*").text
    assert not control.rules().of_group("tenant:1").paused
    assert "was not paused" in superuser.post("group/resume/", name="tenant:*").text
