-- Changes one row if the maintenance leader's lease is free, has expired or already belongs to `holder`.
INSERT INTO eddyq_leader AS leader (role, holder, held_until) VALUES ('upkeep', %(holder)s, {now} + %(duration)s)
ON CONFLICT (role) DO UPDATE SET holder = excluded.holder, held_until = excluded.held_until
WHERE leader.holder = excluded.holder OR leader.held_until <= {now}
