"""The settings of a project with the admin and a strict Content-Security-Policy."""

from tests import settings

SETTINGS = {
    "INSTALLED_APPS": [
        *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "messages", "sessions", "staticfiles")),
        *settings.INSTALLED_APPS,
    ],
    "MIDDLEWARE": [
        "tests.admin.site.csp_middleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.locale.LocaleMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    "TEMPLATES": [
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
    "ROOT_URLCONF": "tests.admin.urls",
    "STATIC_URL": "/static/",
    "ALLOWED_HOSTS": ["testserver", "127.0.0.1"],
    "SESSION_ENGINE": "django.contrib.sessions.backends.signed_cookies",
}

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'"
)


def csp_middleware(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = POLICY
        return response

    return middleware
