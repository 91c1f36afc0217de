"""An editor's work on a Wagtail site. It runs in that site's shell, beside a worker."""

import time
from pathlib import Path

from django.core.files.base import ContentFile
from django.db import transaction
from home.models import Article, HomePage
from wagtail.documents.models import Document
from wagtail.models import ReferenceIndex

from django_eddyq import control

ARTICLES = 20


def wait_for_the_queue():
    deadline = time.monotonic() + 60
    while (stats := control.stats()["default"]).ready + stats.running + stats.scheduled:
        assert time.monotonic() < deadline, stats
        time.sleep(0.05)
    assert not stats.failed, stats


home = HomePage.objects.get()
manual = Document.objects.create(title="Kettle manual", file=ContentFile(b"Boil.", name="manual.txt"))

with transaction.atomic():
    for number in range(ARTICLES):
        article = home.add_child(instance=Article(title=f"Teapot {number}", attachment=manual))
        article.save_revision().publish()
    # Django's immediate backend would have done both by now.
    assert Article.objects.search("teapot").count() == 0
    assert ReferenceIndex.get_references_to(manual).count() == 0
wait_for_the_queue()
assert Article.objects.search("teapot").count() == ARTICLES
assert ReferenceIndex.get_references_to(manual).count() == ARTICLES
assert [found.pk for found in Document.objects.search("kettle")] == [manual.pk]

# A job that outlived this rollback would fail to find its document.
with transaction.atomic():
    Document.objects.create(title="Draft", file="draft.txt")
    transaction.set_rollback(True)

# Edits that overlap with the worker's indexing.
for article in Article.objects.all():
    with transaction.atomic():
        article.title, article.attachment = "Samovar", None
        article.save_revision().publish()
wait_for_the_queue()
assert Article.objects.search("samovar").count() == ARTICLES
assert ReferenceIndex.get_references_to(manual).count() == 0

# This job's argument is a deconstructed storage, with tuples in it.
stored = Path(manual.file.path)
assert stored.exists()
manual.delete()
wait_for_the_queue()
assert not stored.exists()

print("Jobs:", control.stats()["default"].succeeded)
