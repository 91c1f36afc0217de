SELECT {record_columns} FROM eddyq_job WHERE id = ANY (%(ids)s::bigint[])
