import pytest

from django_eddyq import control
from django_eddyq.domain.masking import MASK
from tests.admin.client import list_log_entries
from tests.observability.secret_tasks import call_api

pytestmark = pytest.mark.stores("sqlite")

SECRET = "s3cr3t-4711"


def test_a_group_named_after_a_secret_is_paused_and_resumed_without_showing_it(superuser):
    job = call_api.using(tags=[SECRET]).enqueue(SECRET)
    label = superuser.get("group/").fields["name"]
    pages = [superuser.post("group/pause/", name=label)]
    assert control.rules().paused_groups == {job.group}

    pages += [superuser.get(path) for path in ("group/", "rule/", "job/", f"job/{job.id}/")]
    pages.append(superuser.post("group/resume/", name=superuser.get("rule/").fields["name"]))
    assert not control.rules().paused_groups
    for page in pages:
        assert f"api:{MASK}" in page.text and SECRET not in page.html
    assert SECRET not in repr([vars(entry) for entry in list_log_entries()])
