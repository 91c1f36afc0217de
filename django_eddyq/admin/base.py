"""Section, the ModelAdmin base class of all the pages: routing, permissions, rendering, redirects and the admin log."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, cast
from urllib.parse import urlencode

from django.apps.registry import Apps
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.db import connections, models, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse, reverse_lazy
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from django_eddyq import control
from django_eddyq.compat.django_admin import is_local_path, list_model_admins
from django_eddyq.conf.passwords import format_masked_error
from django_eddyq.contrib.tenants import get_active_tenant
from django_eddyq.control.outages import OUTAGE_ERRORS
from django_eddyq.domain.values import sanitize_text

APP_LABEL = "django_eddyq"
READ_METHODS = ("GET", "HEAD")
POST_METHODS = ("POST",)
FORM_METHODS = (*READ_METHODS, *POST_METHODS)
NAVIGATION_ORDER = ("overview", "job", "queue", "group", "rule", "batch", "schedule", "worker")

type View = Callable[..., HttpResponse]


def create_menu_model(name: str, title: Any) -> type[models.Model]:
    """Return a placeholder model: the admin's menu lists only models. Its own registry hides it from migrations."""
    options = {
        "apps": Apps(),
        "app_label": APP_LABEL,
        "managed": False,
        "verbose_name": title,
        "verbose_name_plural": title,
    }
    attributes = {"__module__": __name__, "id": models.AutoField(primary_key=True), "Meta": type("Meta", (), options)}
    return type(name, (models.Model,), attributes)


class Route(NamedTuple):
    path: str
    name: str  # The suffix of the URL name, after "django_eddyq_<model>_".
    view: View
    permission: str = "view"  # Selects the section's has_<permission>_permission method.
    methods: tuple[str, ...] = READ_METHODS


class Section(admin.ModelAdmin):  # type: ignore[type-arg]
    """One entry of the admin's menu. It serves only `get_routes()`, because Django's model views bypass the stores."""

    permission_model: type[models.Model]  # Its permissions apply, and log entries have its content type.

    def get_routes(self) -> list[Route]:
        raise NotImplementedError

    def get_urls(self) -> list[URLPattern]:
        prefix = f"{APP_LABEL}_{self.opts.model_name}"
        return [path(route.path, self._wrap_view(route), name=f"{prefix}_{route.name}") for route in self.get_routes()]

    def _wrap_view(self, route: Route) -> View:
        """Return `route.view` with checks of the login, the HTTP method and the permission, and outage handling."""

        @wraps(route.view)
        def dispatch(request: HttpRequest, **kwargs: str) -> HttpResponse:
            self.require_permission(request, route.permission)
            request.current_app = self.admin_site.name
            try:
                # Outages are not tolerated here: a change that skipped a store would appear to be complete.
                if request.method == "POST":
                    return route.view(request, **kwargs)
                with control.tolerating_outages() as outages:
                    response = route.view(request, **kwargs)
                if isinstance(response, TemplateResponse) and response.context_data is not None:
                    response.context_data["outages"] = outages
                return response
            except OUTAGE_ERRORS as error:
                context = {"title": _("A store is down"), "cause": format_masked_error(error)}
                return self.render(request, "down", context, status=503)

        view: Any = self.admin_site.admin_view(require_http_methods(route.methods)(dispatch))
        view.login_url = reverse_lazy("admin:login", current_app=self.admin_site.name)  # For LoginRequiredMiddleware.
        # Under ATOMIC_REQUESTS, a bulk action would hold the lock on every row that it changed until the response.
        for alias in connections:
            view = transaction.non_atomic_requests(alias)(view)
        return cast(View, view)

    def has_model_permission(self, request: HttpRequest, permission: str) -> bool:
        """Return whether the user has `permission`, such as "view", on `permission_model`, outside any tenant."""
        # A tenant's own superuser has every permission, and the queue holds the jobs of all tenants.
        if get_active_tenant() is not None:
            return False
        codename = f"{permission}_{self.permission_model._meta.model_name}"
        return bool(cast(Any, request.user).has_perm(f"{APP_LABEL}.{codename}"))

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_model_permission(request, "view") or self.has_model_permission(request, "change")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_model_permission(request, "change")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_model_permission(request, "delete") and self.has_view_permission(request)

    def require_permission(self, request: HttpRequest, permission: str) -> None:
        if not getattr(self, f"has_{permission}_permission")(request):
            raise PermissionDenied

    def get_permissions_by_section(self, request: HttpRequest) -> dict[str, dict[str, bool]]:
        """Return the user's permissions in each section of this site, so that pages link only to what they can open."""
        return {
            str(section.opts.model_name): section.get_model_perms(request)
            for section in list_model_admins(self.admin_site)
            if isinstance(section, Section)
        }

    def can_view_section(self, request: HttpRequest, section: str) -> bool:
        return bool(self.get_permissions_by_section(request).get(section, {}).get("view"))

    def build_url(self, name: str, *args: str, **query: Any) -> str:
        """Return the URL `name`, such as "job_changelist", with the parameters of `query` that are not empty."""
        url = reverse(f"admin:{APP_LABEL}_{name}", args=args, current_app=self.admin_site.name)
        query_string = urlencode({key: value for key, value in query.items() if value})
        return f"{url}?{query_string}" if query_string else url

    def render(
        self, request: HttpRequest, template: str, context: dict[str, Any], status: int = 200
    ) -> TemplateResponse:
        """Render admin/eddyq/<template>.html: the whole page, or only its `live` block when admin.js refreshes it."""
        base_context = {"request": request, "opts": self.opts, "can": self.get_permissions_by_section(request)}
        if request.headers.get("X-Eddyq-Part") == "live":
            # The full layout would consume the messages that are meant for the next whole page.
            base_context["frame"] = "admin/eddyq/live.html"
        else:
            site_context = self.admin_site.each_context(request)
            base_context |= site_context | {
                "frame": "admin/eddyq/base.html",
                "sections": _list_navigation_entries(site_context["available_apps"]),
                "app_name": self.permission_model._meta.app_config.verbose_name,
                "section_url": self.build_url(f"{self.opts.model_name}_changelist"),
            }
        return TemplateResponse(request, f"admin/eddyq/{template}.html", base_context | context, status=status)

    def render_not_found(self, request: HttpRequest, message: str) -> HttpResponse:
        return self.render(request, "missing", {"title": _("Not found"), "message": message}, status=404)

    def get_content_type(self) -> ContentType:
        return ContentType.objects.get_for_model(self.permission_model, for_concrete_model=False)

    def create_log_entry(
        self, request: HttpRequest, object_repr: str, message: str, object_id: str | None = None, flag: int = CHANGE
    ) -> int:
        """Add an entry to the admin log, and return its id. With `object_id`, it links to the "change" route."""
        return LogEntry.objects.create(
            user_id=cast(Any, request.user).pk,
            content_type=self.get_content_type(),
            object_id=object_id,
            object_repr=sanitize_text(object_repr, 1000)[:200],
            action_flag=flag,
            change_message=message,
        ).pk

    def get_next_url(self, request: HttpRequest) -> str:
        """Return the posted `next` if it is on this host, or else this section's list, or else the admin's index."""
        next_url = request.POST.get("next", "")
        if is_local_path(next_url):
            return next_url
        if self.has_view_permission(request):
            return self.build_url(f"{self.opts.model_name}_changelist")
        return reverse("admin:index", current_app=self.admin_site.name)

    def redirect_back(self, request: HttpRequest, message: str, level: int = messages.SUCCESS) -> HttpResponse:
        """Redirect to `get_next_url()`, and show `message` there."""
        self.message_user(request, message, level)
        return HttpResponseRedirect(self.get_next_url(request))

    def redirect_with_error(self, request: HttpRequest, error: Exception) -> HttpResponse:
        return self.redirect_back(request, format_masked_error(error), messages.ERROR)


def get_form_data(request: HttpRequest) -> QueryDict | None:
    """Return the POST data, or for any other method None, which leaves a form unbound."""
    return request.POST if request.method == "POST" else None


def _list_navigation_entries(available_apps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return this app's entries of the admin's `available_apps` that the user can open, in NAVIGATION_ORDER."""
    entries_by_name = {
        entry["model"]._meta.model_name: entry
        for app in available_apps
        for entry in app["models"]
        if entry.get("model") and entry["model"]._meta.app_label == APP_LABEL and entry["admin_url"]
    }
    return [entries_by_name[name] for name in NAVIGATION_ORDER if name in entries_by_name]
