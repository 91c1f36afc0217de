"""Detects a data loss, and restores outcomes and claims after it. The Lua is in recovery.lua and restoration.lua."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain

from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.outbox import Checkpoint, EntryState, EntryStatus, RecoveryCursor
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.interfaces import ClaimOperations
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.replies import decode_strings
from django_eddyq.stores.redis.unclaimed_runs import deserialize_outcome, serialize_unfinished_run

ENTRIES_PER_CALL = BATCH_SIZE // 4


class RedisRecovery:
    """An entry is a job or a batch that the outbox retains. `sequence` is the checkpoint's value in the database."""

    def __init__(self, call: OperationCaller, claims: ClaimOperations) -> None:
        self._call = call
        self._claims = claims

    def verify_checkpoint(self, sequence: int) -> Checkpoint:
        """Compare the checkpoints, and suspend claims if Redis has lost data."""
        redis_sequence, has_lost_data, server_token, changed_ids = self._call("verify_checkpoint", sequence)
        return Checkpoint(int(redis_sequence), bool(has_lost_data), server_token.decode(), decode_strings(changed_ids))

    def has_lost_data(self, sequence: int) -> bool:
        """Return whether the checkpoint in Redis is below `sequence`."""
        return bool(self._call("has_lost_data", sequence))

    def report_data_loss(self) -> None:
        """Make the relays begin a recovery, unless one is in progress."""
        self._call("report_data_loss")

    def begin(self, sequence: int) -> int:
        """Suspend claims, and return the new checkpoint."""
        return int(self._call("begin_recovery", sequence))

    def get_cursor(self) -> tuple[RecoveryCursor, str]:
        """Return the cursor, and the server token to pass to `advance_cursor`."""
        text, server_token = decode_strings(self._call("get_recovery_cursor"))
        sequence, stage, last_id = text.split(" ")
        return RecoveryCursor(int(sequence), int(stage), last_id), server_token

    def advance_cursor(self, expected: RecoveryCursor, server_token: str, cursor: RecoveryCursor) -> None:
        """Store `cursor`, unless the stored cursor or the server has changed since `get_cursor`."""
        self._call("advance_recovery_cursor", str(expected), server_token, str(cursor))

    def acquire_relay_lock(self, relay_id: str) -> bool:
        """Return False if another relay is processing entries. The lock only saves work, and expires after 2 s."""
        return bool(self._call("acquire_relay_lock", relay_id))

    def release_relay_lock(self, relay_id: str) -> None:
        self._call("release_relay_lock", relay_id)

    def extend_claim_suspension(self) -> None:
        """Keep claims suspended for another 30 s."""
        self._call("extend_claim_suspension")

    def end(self) -> None:
        """Let claims resume."""
        self._call("end_recovery")

    def find_missing_ids(self, ids: Sequence[str]) -> set[str]:
        """Return the job and batch `ids` that Redis never had or has lost. Deleted jobs are not among them."""
        missing_ids: set[str] = set()
        for part in split_into_batches(ids):
            missing_ids.update(decode_strings(self._call("find_missing_ids", *part)))
        return missing_ids

    def read_entries(self, sequence: int, ids: Sequence[str]) -> tuple[int, dict[str, EntryState]] | None:
        """Return the incremented checkpoint and the state of each of `ids`, or None if Redis has lost data."""
        states: list[EntryState] = []
        while True:
            page = ids[len(states) : len(states) + ENTRIES_PER_CALL]
            reply = self._call("read_entries", sequence, *page)
            if not reply:
                return None
            sequence, *rows = reply
            for status, detail, has_dependents in rows:
                # Escaped to ASCII, which a database of any encoding can store.
                escaped_detail = json.dumps(detail.decode()) if detail else ""
                states.append(EntryState(EntryStatus(status.decode()), escaped_detail, bool(has_dependents)))
            if len(states) == len(ids):
                return sequence, dict(zip(ids, states, strict=True))

    def mark_entries_changed(self, ids: Sequence[str]) -> None:
        """Make the relays synchronize `ids` again, because the database could not record what `read_entries` read."""
        self._call_in_batches("mark_entries_changed", ids)

    def track_entries(self, ids: Sequence[str]) -> None:
        """Make the relays synchronize those of `ids` that Redis has."""
        self._call_in_batches("track_entries", ids)

    def mark_entries_pushed(self, ids: Sequence[str]) -> None:
        """Keep `ids` from counting as missing. Those that Redis does not have then count as deleted."""
        self._call_in_batches("mark_entries_pushed", ids)

    def untrack_entries(self, ids: Sequence[str]) -> None:
        """Stop recording the changes of `ids`, whose entries the database no longer has."""
        self._call_in_batches("untrack_entries", ids)

    def _call_in_batches(self, operation: str, ids: Sequence[str]) -> None:
        for part in split_into_batches(ids):
            self._call(operation, *part)

    def restore_outcome(self, job_id: str, detail: str) -> None:
        """Finish the job with the outcome in `detail`, which `read_entries` has returned, unless it has finished."""
        self._call("restore_outcome", job_id, json.loads(detail))

    def report_running_jobs(self, worker: str, jobs: Iterable[tuple[str, int]]) -> None:
        """Record the id and claim token of each job that `worker` is running, for `restore_claims`."""
        runs = [(job_id, serialize_unfinished_run(token, worker)) for job_id, token in jobs]
        for part in split_into_batches(runs):
            self._call("report_running_jobs", *chain.from_iterable(part))

    def restore_claims(self) -> None:
        """Restore the claim of each reported run, and apply its outcome if it has ended."""
        cursor = b"0"
        while True:
            cursor, *ended_runs = self._call("restore_claims", cursor)
            if ended_runs:
                outcomes = [deserialize_outcome(run_json) for _, run_json in ended_runs]
                successes = [outcome for outcome in outcomes if not isinstance(outcome, StateTransition)]
                transitions = [outcome for outcome in outcomes if isinstance(outcome, StateTransition)]
                self._claims.complete_jobs(successes)
                self._claims.apply_transitions(transitions)
                self._call("delete_unclaimed_runs", *(job_id for job_id, _ in ended_runs))
            if cursor == b"0":
                return
