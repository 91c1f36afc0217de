import asyncio

import pytest

from tests.support.browser import expect, page  # noqa: F401
from tests.testapp.tasks import noop


@pytest.mark.stores("sqlite")
def test_a_test_may_use_the_browser_the_database_and_asyncio_in_turn(page, store):  # noqa: F811
    page.set_content("<button onclick='this.textContent = 7; console.log(8)'>Go</button>")
    with page.expect_console_message() as logged:
        page.get_by_role("button").click()
    assert logged.value.text == "8"
    assert noop.enqueue().state == "ready"
    assert asyncio.run(asyncio.sleep(0, "slept")) == "slept"
    expect(page.get_by_role("button").all()[0]).to_have_text("7")
    with pytest.raises(AssertionError):
        expect(page.get_by_role("button")).to_have_text("Go", timeout=50)
