from django.utils.crypto import salted_hmac

from django_eddyq import control
from django_eddyq.domain.masking import MASK
from tests.control.tasks import sign_in
from tests.support.marks import on_sqlite_only


@on_sqlite_only
def test_a_label_does_not_depend_on_the_name_of_the_module(store):
    sign_in.using(group="user:hunter2!").enqueue("ann", "hunter2!")
    digest = salted_hmac("django_eddyq.control.group_labels", "user:hunter2!", algorithm="sha256").hexdigest()
    assert [group.name for group in control.groups()] == [f"user:{MASK} #{digest[:12]}"]
