from django.conf import LazySettings
from django.test import override_settings

from django_eddyq.compat import django_settings_module


def test_settings_module_is_detected_under_an_override():
    with override_settings(DEBUG=True):
        assert django_settings_module.uses_settings_module()


def test_configured_settings_have_no_module(monkeypatch):
    configured = LazySettings()
    configured.configure(DEBUG=True)
    monkeypatch.setattr(django_settings_module, "settings", configured)
    assert not django_settings_module.uses_settings_module()
