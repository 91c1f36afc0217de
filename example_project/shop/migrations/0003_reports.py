import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0002_webhooks"),
    ]

    operations = [
        migrations.CreateModel(
            name="Report",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("title", models.CharField(max_length=200)),
                ("text", models.TextField(blank=True)),
            ],
        ),
        migrations.AddField(
            model_name="order",
            name="placed_at",
            field=models.DateTimeField(db_index=True, default=django.utils.timezone.now),
        ),
    ]
