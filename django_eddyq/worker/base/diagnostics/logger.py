"""The `django_eddyq` logger, with the filter that masks secrets in its records."""

import logging

from django_eddyq.worker.base.diagnostics.redaction import redact_log_record

logger = logging.getLogger("django_eddyq")
logger.addFilter(redact_log_record)
