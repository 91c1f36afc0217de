"""Django renders an unknown variable or attribute as empty text, so a renamed one would break a page silently."""

import pytest
from django.template import Variable, VariableDoesNotExist

from django_eddyq import control
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.stores.registry import get_store_for_queue
from tests.admin import sample_data
from tests.support.marks import on_sqlite_only

# The variables that some pages deliberately leave undefined.
OPTIONAL_VARIABLES = {
    "actions",
    "attempt.exception_class_path",
    "auto_refresh",
    "csp_nonce",
    "health",
    "outages.items",
    "request.GET.cursor",
    "rule.in_settings",
    "timing_errors",
}


@pytest.mark.extended
@on_sqlite_only
def test_every_variable_in_the_templates_resolves(superuser, monkeypatch):
    unresolved = set()
    resolve = Variable.resolve

    def resolve_and_record(variable, context):
        try:
            return resolve(variable, context)
        except VariableDoesNotExist:
            if context.render_context.template.name.startswith("admin/eddyq/"):
                unresolved.add(variable.var)
            raise

    sample = sample_data.create_sample()
    control.pause(group="tenant:*")
    get_store_for_queue("default").stats.record_attempt_counts({"default": AttemptCounts(3, 1, 1, 2000)})
    monkeypatch.setattr(Variable, "resolve", resolve_and_record)
    monkeypatch.setattr("django_eddyq.admin.bulk_actions.SECONDS_PER_REQUEST", 0)
    for path in [*sample_data.get_read_only_pages(sample), *sample_data.list_form_pages(sample)]:
        assert superuser.get(path).status == 200, path
    assert "Delete 1 job?" in superuser.post("job/act/", action="delete", id=sample.failed.id).text
    assert "Still working" in superuser.submit(superuser.get("job/all/", action="cancel")).text
    assert "timing_errors" in unresolved
    assert unresolved - OPTIONAL_VARIABLES == set()
