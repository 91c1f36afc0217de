from datetime import UTC, datetime

from django.utils import timezone

from django_eddyq.compat.django_templates import to_template_time


def test_only_an_aware_time_under_use_tz_is_converted(settings):
    aware, naive = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 1)
    with timezone.override("Asia/Tokyo"):
        settings.USE_TZ = True
        assert (to_template_time(aware).hour, to_template_time(naive)) == (9, naive)
        settings.USE_TZ = False
        assert to_template_time(aware).hour == 0
