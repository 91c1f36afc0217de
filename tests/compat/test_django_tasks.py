import pytest
from django.conf import settings as django_settings

from django_eddyq.compat import django_tasks
from django_eddyq.compat.django_tasks import SIGNAL_MODULES, BaseTaskResult, SignalGroup, TaskResultStatus


def test_tasks_setting_is_defined_only_if_the_project_sets_it(settings):
    settings.TASKS = {}
    assert django_tasks.is_tasks_setting_defined()
    assert not django_settings.is_overridden("TASKS_THAT_NO_PROJECT_SETS")


def test_return_value_comes_from_the_decoded_result():
    class Result(BaseTaskResult):
        status = TaskResultStatus.SUCCESSFUL
        _decoded_result = 7

    assert object.__new__(Result).return_value == 7


@pytest.mark.parametrize("module", SIGNAL_MODULES, ids=lambda module: module.__name__)
def test_log_receivers_are_told_apart_from_other_receivers(module):
    def receiver(**kwargs):
        pass

    group, first_signal = SignalGroup("task_started"), SIGNAL_MODULES[0].task_started
    assert module.task_started.has_listeners()
    assert (group.has_receivers(), group.list_signals_to_send()) == (False, [first_signal])
    module.task_started.connect(receiver)
    try:
        assert group.has_receivers()
        assert set(group.list_signals_to_send()) == {first_signal, module.task_started}
    finally:
        module.task_started.disconnect(receiver)
