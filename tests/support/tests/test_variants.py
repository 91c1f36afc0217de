import pytest
from django.db import connection, transaction


@pytest.fixture
def variant_names(pytestconfig):
    return set(pytestconfig.getoption("database_variant"))


def read_isolation_level():
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SHOW transaction_isolation")
        else:
            cursor.execute("SHOW VARIABLES WHERE variable_name IN ('tx_isolation', 'transaction_isolation')")
        return cursor.fetchone()[-1].lower().replace("-", " ")


@pytest.mark.stores("postgres", "mariadb")
def test_transactions_have_the_variants_isolation_level(store, variant_names):
    is_repeatable = variant_names & {"server-repeatable-read", "django-repeatable-read"}
    with transaction.atomic():
        assert read_isolation_level() == ("repeatable read" if is_repeatable else "read committed")


@pytest.mark.stores("postgres")
def test_child_processes_have_the_variants_options(workers, variant_names):
    code = (
        "from django.db import connection as c;"
        "print('pool', c.pool is not None, 'binding', c.features.uses_server_side_binding)"
    )
    process = workers.start_command("shell", "--no-imports", "-c", code)
    assert process.wait() == 0
    assert f"pool {'pool' in variant_names} binding {'server-side-binding' in variant_names}" in process.output
