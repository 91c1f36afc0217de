from django.db import models


class Note(models.Model):
    """In the public schema too, so that a job in the wrong schema writes a row instead of raising."""

    text = models.TextField()
