-- A join, so that each row is looked up by its primary key. With IN, MariaDB scans despite the index hint.
DELETE {table} FROM {each:given} STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {table}.id = given.name
