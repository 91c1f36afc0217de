from django.contrib.auth.decorators import login_not_required

from django_eddyq.compat.django_auth import exempt_from_login


def test_exempt_from_login_sets_the_same_attributes_as_djangos_decorator():
    def view(request): ...

    @login_not_required
    def decorated_view(request): ...

    exempt_from_login(view)
    assert vars(view) == vars(decorated_view)
