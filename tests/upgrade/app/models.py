from django.db import models


class Payment(models.Model):
    """What an atomic task writes. Not unique, so that a second commit leaves a second row."""

    label = models.CharField(max_length=50)
