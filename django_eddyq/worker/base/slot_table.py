"""Shared memory in which a worker records the jobs that it runs. Its supervisor can read it even after a crash.

A store shows every claimed job as running. Only this table tells which of them have started, and which have finished.

It is an array of 64-bit words, used without locks:

    header        the *_INDEX words below
    ring buffer   a hash of the key of each of the last RING_SIZE finished jobs
    slots         one SLOT_STRUCT for each job that can run at once; a claim token of 0 means that the slot is empty
"""

import struct
from itertools import count
from multiprocessing.sharedctypes import RawArray
from time import monotonic_ns
from typing import Any, NamedTuple
from zlib import crc32

# Written by the worker:
LAST_TICK_INDEX = 0  # The monotonic_ns() of the latest iteration of the control loop, or 0 before the first.
FINISHED_COUNT_INDEX = 1  # How many jobs have finished.
# Written by the supervisor:
EPOCH_INDEX = 2  # A job may start only in the epoch in which it was claimed. See `revoke_unstarted_jobs`.
CAN_RETIRE_INDEX = 3  # 0 while too many retired processes are still running jobs.
CAN_ISOLATE_INDEX = 4  # 0 while too many isolated processes are waiting to start.

WORD_BYTES = 8
RING_START = 8
RING_SIZE = 16_384  # More than the number of jobs that a worker can have finished without storing their outcomes.
SLOTS_START = RING_START + RING_SIZE
JOB_STRUCT = struct.Struct("qqq40s")  # Claim token, start, deadline and job id.
SLOT_STRUCT = struct.Struct("qqq40sq")  # The same, followed by the native id of the slot's thread.
SLOT_WORDS = SLOT_STRUCT.size // WORD_BYTES

JobKey = tuple[str, int]
"""A job's id and its claim's token. A job that is claimed again has another key."""


class SlotEntry(NamedTuple):
    """A running job. Times are from time.monotonic_ns(), which all processes of a host share."""

    id: str
    claim_token: int
    started_ns: int
    deadline_ns: int  # 0 if the job has no timeout.
    native_thread_id: int

    @property
    def key(self) -> JobKey:
        return self.id, self.claim_token


class SlotTable:
    def __init__(self, slot_count: int, shared_memory: Any = None) -> None:
        """Allocate a table, or attach to the `shared_memory` of the table that the supervisor has allocated."""
        self.shared_memory = shared_memory or RawArray("q", SLOTS_START + slot_count * SLOT_WORDS)
        self._bytes = memoryview(self.shared_memory).cast("B")
        self.words = self._bytes.cast("q")
        self._finished_counter = count(1)

    # Called by the worker

    def set_thread_id(self, slot_index: int, native_thread_id: int) -> None:
        self.words[SLOTS_START + (slot_index + 1) * SLOT_WORDS - 1] = native_thread_id

    def record_start(self, slot_index: int, job_id: bytes, claim_token: int, started_ns: int, deadline_ns: int) -> None:
        offset = (SLOTS_START + slot_index * SLOT_WORDS) * WORD_BYTES
        JOB_STRUCT.pack_into(self._bytes, offset, claim_token, started_ns, deadline_ns, job_id)

    def record_finish(self, slot_index: int, job_id: bytes, claim_token: int) -> None:
        """Add the job to the ring buffer, and then empty its slot, so that it is always in at least one of them."""
        words = self.words
        words[FINISHED_COUNT_INDEX] = finished_count = next(self._finished_counter)
        words[RING_START + finished_count % RING_SIZE] = crc32(job_id) ^ claim_token
        words[SLOTS_START + slot_index * SLOT_WORDS] = 0

    def clear_slot(self, slot_index: int) -> None:
        """Undo `record_start` for a job whose task was not called."""
        self.words[SLOTS_START + slot_index * SLOT_WORDS] = 0

    def record_tick(self) -> None:
        """Record an iteration of the control loop. They cease while a task holds the GIL."""
        self.words[LAST_TICK_INDEX] = monotonic_ns()

    # Called by the supervisor and its maintenance threads

    def get_running_jobs(self) -> list[SlotEntry]:
        slots = SLOT_STRUCT.iter_unpack(bytes(self._bytes[SLOTS_START * WORD_BYTES :]))
        return [
            SlotEntry(job_id.rstrip(b"\0").decode(errors="replace"), claim_token, started_ns, deadline_ns, thread_id)
            for claim_token, started_ns, deadline_ns, job_id, thread_id in slots
            if claim_token
        ]

    def get_running_keys(self) -> set[JobKey]:
        return {job.key for job in self.get_running_jobs()}

    def get_seconds_since_tick(self) -> float:
        """Return the seconds since the worker's control loop last ran, or 0 if it has not started."""
        if not self.words[LAST_TICK_INDEX]:
            return 0
        return (monotonic_ns() - self.words[LAST_TICK_INDEX]) / 1e9

    def revoke_unstarted_jobs(self, claimed_keys: list[JobKey]) -> set[JobKey]:
        """Keep the worker from starting any job that it has claimed so far. Return the unstarted `claimed_keys`.

        The worker fills a slot and then checks the epoch; this increments the epoch and then reads the slots. So a job
        that starts concurrently is either seen here or refused there.
        """
        self.words[EPOCH_INDEX] += 1
        running_keys = self.get_running_keys()
        return set(claimed_keys) - running_keys - self.filter_finished_jobs(claimed_keys)

    def filter_finished_jobs(self, claimed_keys: list[JobKey]) -> set[JobKey]:
        """Return the `claimed_keys` whose tasks have ended, whether or not their outcomes are stored."""
        hashes = set(self.words[RING_START:SLOTS_START])
        return {(job_id, token) for job_id, token in claimed_keys if crc32(job_id.encode()) ^ token in hashes}
