"""Columns and indexes that must behave identically on every database."""

from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper


class KeyField(models.CharField):  # type: ignore[type-arg]
    """A name that is compared byte for byte, whatever the database's collation."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        collation = None
        if connection.vendor == "postgresql":
            collation = "C"
        elif connection.vendor == "mysql":
            collation = "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"  # type: ignore[attr-defined]
        return {**super().db_parameters(connection), "collation": collation}


class HotIndex(models.Index):
    """A partial index on `where` for PostgreSQL. Elsewhere it is a full index that starts with the `lead` columns."""

    def __init__(
        self, *, fields: list[str], name: str, where: models.Q, lead: tuple[str, ...] = (), unique: bool = False
    ) -> None:
        super().__init__(fields=fields, name=name)
        self.where, self.lead, self.unique = where, lead, unique

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, "where": self.where, "lead": self.lead, "unique": self.unique}

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        if schema_editor.connection.vendor == "postgresql":
            index = models.Index(fields=self.fields, name=self.name, condition=self.where)
        else:
            index = models.Index(fields=[*self.lead, *self.fields], name=self.name)
        statement: Any = index.create_sql(model, schema_editor, using, **kwargs)
        if self.unique:
            statement.template = statement.template.replace("CREATE INDEX", "CREATE UNIQUE INDEX")
        return statement
