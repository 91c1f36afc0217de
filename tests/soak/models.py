from django.db import models


class CommitMarker(models.Model):
    """Written beside a producer's jobs. It tells whether a commit took place when the producer never found out."""

    offer = models.CharField(max_length=50, primary_key=True)


class Effect(models.Model):
    """What an atomic task writes. Not unique, so that a second commit leaves a second row."""

    key = models.CharField(max_length=50)
