-- Renews the leases that exist and grants the others. Returns the time, and the ids of the workers that had no lease.
WITH given AS (SELECT * FROM unnest(%(ids)s::text[], %(infos)s::text[]) AS given(id, info)),
renewed AS (
    UPDATE eddyq_worker AS lease SET seen_at = {now}, info = given.info FROM given WHERE lease.id = given.id
    RETURNING lease.id
),
unknown AS (SELECT * FROM given WHERE id NOT IN (SELECT id FROM renewed)),
granted AS (INSERT INTO eddyq_worker (id, seen_at, info) SELECT id, {now}, info FROM unknown ON CONFLICT DO NOTHING)
SELECT {now}, ARRAY(SELECT id FROM unknown)
