from typing import Any

from django.db import migrations, models

import django_eddyq.models.fields


def vacuum_early(apps: Any, schema_editor: Any) -> None:
    # The defaults wait for a fifth of the table to be dead, which with a long history is far too many rows.
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE eddyq_job SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 20000, "
            "vacuum_index_cleanup = on, vacuum_truncate = false)"
        )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Addition",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("batch", django_eddyq.models.fields.KeyField(db_index=True, max_length=40)),
                ("jobs", models.IntegerField()),
            ],
            options={
                "db_table": "eddyq_addition",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Gate",
            fields=[
                ("name", django_eddyq.models.fields.KeyField(max_length=225, primary_key=True, serialize=False)),
                ("until", models.BigIntegerField(db_column="full_at")),
            ],
            options={
                "db_table": "eddyq_gate",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="JobLog",
            fields=[
                ("job", models.BigIntegerField(primary_key=True, serialize=False)),
                ("run", models.BigIntegerField()),
                ("length", models.BigIntegerField()),
                ("expires_at", models.BigIntegerField(db_index=True)),
                ("progress", models.TextField()),
            ],
            options={
                "db_table": "eddyq_log",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Leader",
            fields=[
                ("role", django_eddyq.models.fields.KeyField(max_length=100, primary_key=True, serialize=False)),
                ("holder", django_eddyq.models.fields.KeyField(max_length=100)),
                ("until", models.BigIntegerField(db_column="held_until")),
            ],
            options={
                "db_table": "eddyq_leader",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Release",
            fields=[
                ("id", django_eddyq.models.fields.KeyField(max_length=32, primary_key=True, serialize=False)),
                ("first_seen", models.BigIntegerField()),
                ("last_seen", models.BigIntegerField()),
            ],
            options={
                "db_table": "eddyq_release",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", django_eddyq.models.fields.KeyField(max_length=200, unique=True)),
                ("task", django_eddyq.models.fields.KeyField(max_length=200)),
                ("job", models.TextField()),
                ("cron", models.CharField(default="", max_length=200)),
                ("timezone", models.CharField(max_length=100)),
                ("every", models.BigIntegerField(null=True)),
                ("catch_up", models.CharField(max_length=10)),
                ("overlap", models.BooleanField(default=True)),
                ("paused", models.BooleanField(default=False)),
                ("next_at", models.BigIntegerField(db_index=True)),
                ("last_at", models.BigIntegerField(null=True)),
                ("error", models.TextField(default="")),
                ("release", django_eddyq.models.fields.KeyField(default="", max_length=32)),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "db_table": "eddyq_schedule",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", django_eddyq.models.fields.KeyField(max_length=100, primary_key=True, serialize=False)),
                ("seen_at", models.BigIntegerField()),
                ("info", models.TextField()),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
                "db_table": "eddyq_worker",
            },
        ),
        migrations.CreateModel(
            name="Activity",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("period", models.IntegerField(db_column="period_length")),
                ("start", models.BigIntegerField(db_column="period_start")),
                ("queue", django_eddyq.models.fields.KeyField(max_length=200)),
                ("succeeded", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("retried", models.BigIntegerField(default=0)),
                ("waited_ms", models.BigIntegerField(default=0)),
            ],
            options={
                "db_table": "eddyq_activity",
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("period", "start", "queue"), name="eddyq_activity_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[
                ("id", django_eddyq.models.fields.KeyField(max_length=40, primary_key=True, serialize=False)),
                ("total", models.BigIntegerField(default=0)),
                ("succeeded", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("cancelled", models.BigIntegerField(default=0)),
                ("created_at", models.BigIntegerField()),
                ("finished_at", models.BigIntegerField(db_index=True, null=True)),
                ("callback", django_eddyq.models.fields.KeyField(default="", max_length=40)),
                ("owed", models.BooleanField(default=False)),
                ("watched", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "batch",
                "verbose_name_plural": "batches",
                "db_table": "eddyq_batch",
                "indexes": [
                    django_eddyq.models.fields.HotIndex(
                        fields=["owed", "finished_at"],
                        lead=(),
                        name="eddyq_batch_owed",
                        unique=False,
                        where=models.Q(("owed", True)),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["watched", "finished_at"],
                        lead=(),
                        name="eddyq_batch_watched",
                        unique=False,
                        where=models.Q(("watched", True)),
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("child", models.BigIntegerField()),
                ("parent", django_eddyq.models.fields.KeyField(db_index=True, max_length=40)),
                ("is_batch", models.BooleanField()),
                ("trusted", models.BooleanField()),
                ("dirty", models.BooleanField(default=True)),
                ("met", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name_plural": "dependencies",
                "db_table": "eddyq_dependency",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["child", "met"], name="eddyq_dependency_child"),
                    django_eddyq.models.fields.HotIndex(
                        fields=["id"],
                        lead=("dirty",),
                        name="eddyq_dependency_dirty",
                        unique=False,
                        where=models.Q(("dirty", True)),
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("enqueued_at", models.BigIntegerField()),
                ("run_at", models.BigIntegerField()),
                ("attempts", models.IntegerField(db_default=0)),
                ("losses", models.SmallIntegerField(db_default=0)),
                ("priority", models.SmallIntegerField(db_default=0)),
                ("cancel_requested", models.BooleanField(db_default=False)),
                ("debounce", models.BooleanField(db_default=False)),
                ("exposed", models.BooleanField(db_default=False)),
                ("watched", models.BooleanField(db_default=False)),
                ("state", django_eddyq.models.fields.KeyField(max_length=9)),
                ("queue", django_eddyq.models.fields.KeyField(max_length=200)),
                ("group", django_eddyq.models.fields.KeyField(db_column="group_key", db_default="", max_length=200)),
                ("claim", models.BigIntegerField(null=True)),
                ("started_at", models.BigIntegerField(null=True)),
                ("finished_at", models.BigIntegerField(null=True)),
                ("keep", models.BigIntegerField(null=True)),
                ("prune_at", models.BigIntegerField(null=True)),
                ("forgiven", models.IntegerField(null=True)),
                ("task", django_eddyq.models.fields.KeyField(max_length=200)),
                ("worker", django_eddyq.models.fields.KeyField(db_default="", max_length=100)),
                ("key", django_eddyq.models.fields.KeyField(db_column="job_key", max_length=32, null=True)),
                ("unique_key", django_eddyq.models.fields.KeyField(max_length=32, null=True)),
                ("batch", django_eddyq.models.fields.KeyField(max_length=40, null=True)),
                ("options", models.TextField(db_default="")),
                ("tags", models.TextField(db_default="")),
                ("metadata", models.TextField(db_default="")),
                ("payload", models.TextField()),
                ("result", models.TextField(db_default="")),
                ("history", models.TextField(db_default="")),
            ],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "db_table": "eddyq_job",
                "indexes": [
                    django_eddyq.models.fields.HotIndex(
                        fields=["queue", "group", "-priority", "run_at", "id"],
                        lead=("state",),
                        name="eddyq_job_ready",
                        unique=False,
                        where=models.Q(("state", "ready")),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["state", "queue", "run_at", "id"],
                        lead=(),
                        name="eddyq_job_scheduled",
                        unique=False,
                        where=models.Q(("state__in", ["scheduled", "waiting"])),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["queue", "claim"],
                        lead=("state",),
                        name="eddyq_job_running",
                        unique=False,
                        where=models.Q(("state", "running")),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["state", "queue", "finished_at", "id", "keep"],
                        lead=(),
                        name="eddyq_job_finished",
                        unique=False,
                        where=models.Q(("finished_at__isnull", False)),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["queue", "-priority", "group"],
                        lead=("state", "exposed"),
                        name="eddyq_job_lanes",
                        unique=False,
                        where=models.Q(("exposed", True), ("state", "ready")),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["group", "state", "started_at"],
                        lead=(),
                        name="eddyq_job_begun",
                        unique=False,
                        where=models.Q(
                            models.Q(("group", ""), _negated=True),
                            ("finished_at__isnull", True),
                            ("started_at__isnull", False),
                        ),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["-unique_key"],
                        lead=(),
                        name="eddyq_job_unique",
                        unique=True,
                        where=models.Q(("unique_key__isnull", False)),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["key", "finished_at"],
                        lead=(),
                        name="eddyq_job_twins",
                        unique=False,
                        where=models.Q(("debounce", True), ("finished_at__isnull", True)),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["batch", "id"],
                        lead=(),
                        name="eddyq_job_members",
                        unique=False,
                        where=models.Q(("batch__isnull", False)),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["watched", "finished_at"],
                        lead=(),
                        name="eddyq_job_watched",
                        unique=False,
                        where=models.Q(("finished_at__isnull", False), ("watched", True)),
                    ),
                    django_eddyq.models.fields.HotIndex(
                        fields=["prune_at"],
                        lead=(),
                        name="eddyq_job_kept",
                        unique=False,
                        where=models.Q(("prune_at__isnull", False)),
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="LogGroup",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("job", models.BigIntegerField()),
                ("run", models.BigIntegerField()),
                ("end", models.BigIntegerField(db_column="end_offset")),
                ("items", models.TextField()),
            ],
            options={
                "db_table": "eddyq_log_group",
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("job", "run", "end"), name="eddyq_log_group_once")],
            },
        ),
        migrations.CreateModel(
            name="OutboxEntry",
            fields=[
                ("id", django_eddyq.models.fields.KeyField(max_length=40, primary_key=True, serialize=False)),
                ("store", django_eddyq.models.fields.KeyField(max_length=200)),
                ("enqueued_at", models.BigIntegerField()),
                ("cancelled", models.BooleanField(default=False)),
                ("batch", django_eddyq.models.fields.KeyField(max_length=40, null=True)),
                ("is_seal", models.BooleanField(default=False)),
                ("job", models.TextField()),
            ],
            options={
                "verbose_name": "outbox entry",
                "verbose_name_plural": "outbox entries",
                "db_table": "eddyq_outbox",
                "default_permissions": (),
                "indexes": [
                    django_eddyq.models.fields.HotIndex(
                        fields=["batch", "id"],
                        lead=(),
                        name="eddyq_outbox_batch",
                        unique=False,
                        where=models.Q(("batch__isnull", False)),
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Parking",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("group", django_eddyq.models.fields.KeyField(db_column="group_key", max_length=200)),
                ("queue", django_eddyq.models.fields.KeyField(max_length=200)),
                ("wake_at", models.BigIntegerField()),
            ],
            options={
                "db_table": "eddyq_parking",
                "default_permissions": (),
                "indexes": [models.Index(fields=["queue", "wake_at"], name="eddyq_parking_due")],
                "constraints": [models.UniqueConstraint(fields=("group", "queue"), name="eddyq_parking_once")],
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "kind",
                    django_eddyq.models.fields.KeyField(
                        choices=[
                            ("limit", "limit"),
                            ("paused_group", "paused group"),
                            ("paused_queue", "paused queue"),
                        ],
                        max_length=20,
                    ),
                ),
                ("name", django_eddyq.models.fields.KeyField(max_length=200)),
                ("concurrency", models.IntegerField(null=True)),
                ("rate", models.FloatField(null=True)),
                ("burst", models.IntegerField(null=True)),
                ("ordered", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "rule",
                "verbose_name_plural": "rules",
                "db_table": "eddyq_rule",
                "constraints": [models.UniqueConstraint(fields=("kind", "name"), name="eddyq_rule_once")],
            },
        ),
        migrations.RunPython(vacuum_early, migrations.RunPython.noop, hints={"model_name": "job"}),
    ]
