from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="product",
            name="tenant",
            field=models.SlugField(default="acme", help_text="The seller, who gets a webhook for each order."),
        ),
        migrations.AddField(
            model_name="order",
            name="webhook_job_id",
            field=models.CharField(blank=True, max_length=64),
        ),
    ]
