from django.contrib.contenttypes.models import ContentType


def run_one_query(number):
    ContentType.objects.filter(pk=number).first()
