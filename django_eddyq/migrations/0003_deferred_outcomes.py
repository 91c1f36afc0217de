from django.db import migrations, models

import django_eddyq.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_eddyq", "0002_outbox_retention"),
    ]

    operations = [
        migrations.CreateModel(
            name="BatchCountDelta",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("batch", django_eddyq.models.fields.KeyField(db_index=True, max_length=40)),
                ("succeeded", models.IntegerField()),
                ("failed", models.IntegerField()),
                ("cancelled", models.IntegerField()),
            ],
            options={
                "db_table": "eddyq_batch_count_delta",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DeferredOutcome",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("job", models.BigIntegerField(db_index=True)),
                ("data", models.TextField()),
                ("error", models.TextField()),
            ],
            options={
                "db_table": "eddyq_deferred_outcome",
                "default_permissions": (),
            },
        ),
    ]
