"""A page that shows a job's stream as it runs. Every view checks that the job is the user's own."""

from contextlib import suppress
from typing import Any

from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from django_eddyq import JobHandle, JobNotFound, get_job
from django_eddyq.http import job_events
from example_project.shop.models import StockTake
from example_project.shop.tasks import take_stock


@login_required
def start(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return render(request, "shop/stock_take.html")
    with transaction.atomic():
        stock_take = StockTake.objects.create(owner=request.user, job_id=take_stock.enqueue().id)
    return redirect("stock-take", stock_take.pk)


@login_required
def show(request: HttpRequest, pk: int) -> HttpResponse:
    return render(request, "shop/stock_take.html", {"stock_take": get_own_stock_take(request, pk)})


@login_required
def events(request: HttpRequest, pk: int) -> HttpResponseBase:
    return job_events(request, get_own_job(request, pk))


@login_required
@require_POST
def stop(request: HttpRequest, pk: int) -> HttpResponse:
    get_own_job(request, pk).cancel()
    # With no content, the browser stays on the page, and the stream reports the end.
    return HttpResponse(status=204)


def get_own_stock_take(request: HttpRequest, pk: int) -> StockTake:
    return get_object_or_404(StockTake, pk=pk, owner=request.user)


def get_own_job(request: HttpRequest, pk: int) -> JobHandle[Any]:
    with suppress(JobNotFound):
        return get_job(get_own_stock_take(request, pk).job_id)
    raise Http404("The job has been pruned.")
