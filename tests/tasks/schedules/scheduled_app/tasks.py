from django_eddyq import schedule
from tests.testapp.schedule_tasks import tick

schedule("in code", tick.prepare("code"), every=0.2)
