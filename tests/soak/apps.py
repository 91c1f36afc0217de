import os

from django.apps import AppConfig

from tests.soak import HOST_VARIABLE, SABOTAGE_VARIABLE
from tests.soak.sabotage import SABOTAGES
from tests.support.ledger import record_event


class SoakConfig(AppConfig):
    name = "tests.soak"

    def ready(self):
        if host := os.environ.get(HOST_VARIABLE):
            record_event("process", host=host)
            if sabotage := os.environ.get(SABOTAGE_VARIABLE):
                SABOTAGES[sabotage]()
