from django.db import migrations, models

import django_eddyq.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_eddyq", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="OutboxCheckpoint",
            fields=[
                ("store", django_eddyq.models.fields.KeyField(max_length=200, primary_key=True, serialize=False)),
                ("sequence", models.BigIntegerField(default=0)),
                ("lost_at", models.BigIntegerField(null=True)),
                ("is_recovering", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "outbox checkpoint",
                "verbose_name_plural": "outbox checkpoints",
                "db_table": "eddyq_outbox_checkpoint",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RetainedEntry",
            fields=[
                ("id", django_eddyq.models.fields.KeyField(max_length=40, primary_key=True, serialize=False)),
                ("store", django_eddyq.models.fields.KeyField(max_length=200)),
                ("enqueued_at", models.BigIntegerField()),
                ("batch", django_eddyq.models.fields.KeyField(max_length=40, null=True)),
                ("is_seal", models.BooleanField(default=False)),
                ("job", models.TextField()),
                ("status", models.CharField(max_length=16)),
                ("detail", models.TextField(default="")),
                ("updated_at", models.BigIntegerField()),
            ],
            options={
                "verbose_name": "retained outbox entry",
                "verbose_name_plural": "retained outbox entries",
                "db_table": "eddyq_outbox_retained",
                "default_permissions": (),
                "indexes": [
                    django_eddyq.models.fields.HotIndex(
                        fields=["batch", "id"],
                        lead=(),
                        name="eddyq_retained_batch",
                        unique=False,
                        where=models.Q(("batch__isnull", False)),
                    )
                ],
            },
        ),
    ]
