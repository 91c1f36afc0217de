"""The thread that finds ready jobs in one store, and claims as many as the worker has capacity for."""

from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from math import inf
from time import monotonic

from django_eddyq.conf import get_config
from django_eddyq.domain import transitions
from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.domain.limits import Rules
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.notifications import StoreEvent, Subscription, WorkerNotification, read_worker_notifications
from django_eddyq.worker.execution.claim import Claim
from django_eddyq.worker.fetching.base_fetcher import BaseFetcher, WorkerComponents
from django_eddyq.worker.fetching.claim_backoff import ClaimBackoff
from django_eddyq.worker.fetching.claim_requests import create_claim_request
from django_eddyq.worker.fetching.unconfirmed_claims import UnconfirmedClaims

FALLBACK_POLL_INTERVAL_SECONDS = 0.25  # The longest interval for a primary store that delivers no notifications.
SECONDARY_POLL_INTERVAL_FACTOR = 5  # Multiplies POLL_INTERVAL for a store that is not primary and does deliver them.
LEASE_POLL_INTERVAL_SECONDS = 0.25
RELEASE_TIMEOUT_SECONDS = 1.0
MIN_PROMOTE_DELAY_SECONDS = 0.01
MAX_PROMOTE_DELAY_SECONDS = 0.2


@dataclass(order=True, slots=True)
class _ScheduledNotification:
    """A notification to act on at the monotonic time `due_at`."""

    due_at: float
    notification: WorkerNotification = field(compare=False)


class Fetcher(BaseFetcher):
    """Notifications and polls add queues to `_ready_queues`. Each iteration makes at most one claim from them."""

    def __init__(self, worker: WorkerComponents, store: Store, queues: list[str]) -> None:
        super().__init__(worker, store, queues)
        self._queues = queues
        self._subscription: Subscription | None = None  # None at the start, and after a failure.
        self._rules: Rules | None = None
        self._ready_queues: dict[str, None] = {}  # The queues that may have ready jobs, in round-robin order.
        self._blocked_queues: set[str] = set()  # Those whose jobs wait for capacity under a concurrency cap.
        self._retry_times: dict[str, float] = {}  # By queue, when a rate limit or a hold lets its next job start.
        self._scheduled_notifications: list[_ScheduledNotification] = []  # A min-heap.
        self._has_capped_job_ended = False
        self._next_poll_at = 0.0
        self._promote_delay = MIN_PROMOTE_DELAY_SECONDS
        self._claim_backoff = ClaimBackoff(store, worker.info.id)
        self._unconfirmed_claims = UnconfirmedClaims(store, queues)

    def reset_state(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription = None
        self._next_poll_at = 0

    def run_iteration(self) -> None:
        is_reconnecting = self.is_registered and not self._subscription
        if is_reconnecting and not self._has_fresh_lease():
            self.wakeup_socket.wait(LEASE_POLL_INTERVAL_SECONDS)
            return
        with self.store.translate_store_errors():
            subscription = self._subscription or self._register_and_subscribe()
            self._apply_rule_changes()
            self._process_notifications(subscription)
            if monotonic() >= self._next_poll_at:
                self._poll_queues(subscription)
            has_progressed = self._claim_from_next_queue()
            # Only after the claim: a server that has become read-only still answers a poll.
            self.record_success()
            if has_progressed and self._ready_queues:
                return
            # A notification that arrived with a reply has been buffered, and does not make the socket readable.
            if subscription.shares_connection and self._process_notifications(subscription):
                return
        self._wait_for_work(subscription)

    def _wait_for_work(self, subscription: Subscription) -> None:
        """Block until a timer is due, a notification arrives, or another thread notifies `wakeup_socket`."""
        next_notification_at = self._scheduled_notifications[0].due_at if self._scheduled_notifications else inf
        wake_at = min(self._next_poll_at, next_notification_at, *self._retry_times.values())
        sockets = [subscription] if subscription.is_live else []
        self.wakeup_socket.wait(wake_at - monotonic(), *sockets)

    def _has_fresh_lease(self) -> bool:
        """Return whether the worker's last heartbeat is less than half a LEASE old.

        After an outage it may not be. Jobs claimed before the next heartbeat could then be rescued while they run.
        """
        with self.store.translate_store_errors():
            workers = self.store.leases.list_workers()
        max_age = get_config().lease / 2
        return any(info.id == self._worker.info.id and heartbeat_age < max_age for info, heartbeat_age in workers)

    def _register_and_subscribe(self) -> Subscription:
        if not self.is_registered:
            # Jobs claimed without a lease would be rescued at once. From here on, a HeartbeatSender renews it.
            self.store.leases.renew_leases([self._worker.info])
        self._subscription = self.store.notifier.subscribe()
        self.is_registered = True
        return self._subscription

    def _apply_rule_changes(self) -> None:
        rules = self._worker.rule_cache.rules
        if rules is not self._rules:
            self.store.claims.recheck_blocked_groups(self._queues)
            self._rules = rules
            self._next_poll_at = 0

    def _handle_capped_job_end(self) -> None:
        self._has_capped_job_ended = True
        super()._handle_capped_job_end()

    def _process_notifications(self, subscription: Subscription) -> bool:
        """Read new notifications, and act on those that are due. Return whether any was due."""
        now = monotonic()
        for notification in read_worker_notifications(subscription):
            if isinstance(notification, StoreEvent) or notification in self._queues:
                self._schedule_notification(notification, now + self._claim_backoff.get_next_delay(notification))
                if subscription.throttle_seconds:
                    # The sender suppresses repeats for this long, so assume that there was one.
                    self._schedule_notification(notification, now + subscription.throttle_seconds)
        due_notifications = self._pop_due_notifications(now)
        for notification in due_notifications:
            if notification == StoreEvent.JOB_SCHEDULED:
                self._next_poll_at = 0
            elif notification == StoreEvent.RULES_CHANGED:
                self._worker.rule_cache.request_refresh()
            elif notification == StoreEvent.CAPACITY_FREED:
                self._ready_queues.update(dict.fromkeys(self._blocked_queues))
            else:
                self._ready_queues[notification] = None
                self._retry_times.pop(notification, None)
        return bool(due_notifications)

    def _schedule_notification(self, notification: WorkerNotification, due_at: float) -> None:
        heappush(self._scheduled_notifications, _ScheduledNotification(due_at, notification))

    def _pop_due_notifications(self, now: float) -> list[WorkerNotification]:
        """Return the store's notifications that are due, and the equivalent of each local event."""
        due: list[WorkerNotification] = [queue for queue, retry_at in self._retry_times.items() if retry_at <= now]
        if self._has_capped_job_ended:
            self._has_capped_job_ended = False
            due.append(StoreEvent.CAPACITY_FREED)
        while self._scheduled_notifications and self._scheduled_notifications[0].due_at <= now:
            due.append(heappop(self._scheduled_notifications).notification)
        return due

    def _poll_queues(self, subscription: Subscription) -> None:
        """Find the queues that have ready jobs, promote due jobs, and set the time of the next poll."""
        ready_queues, next_due_delay, has_pending_callbacks = self.store.claims.poll_queues(self._queues)
        if has_pending_callbacks:
            self._worker.request_callback_release(self.store)
        if next_due_delay is None or next_due_delay > 0:
            self._promote_delay = MIN_PROMOTE_DELAY_SECONDS
        elif self.store.claims.promote_due_jobs(self._queues):
            next_due_delay = 0
            self._promote_delay = MIN_PROMOTE_DELAY_SECONDS
        else:
            # Another worker is promoting, or another transaction has locked the due rows. Back off exponentially.
            next_due_delay = self._promote_delay
            self._promote_delay = min(2 * self._promote_delay, MAX_PROMOTE_DELAY_SECONDS)
        self._ready_queues.update(dict.fromkeys(ready_queues))
        interval = self._get_poll_interval(subscription)
        self._next_poll_at = monotonic() + (interval if next_due_delay is None else min(interval, next_due_delay))
        for job in self._unconfirmed_claims.find_claimed_jobs():
            self.completer.submit_result(transitions.build_release(job))

    def _get_poll_interval(self, subscription: Subscription) -> float:
        interval = get_config().poll_interval
        if self.is_primary_store and not subscription.is_live:
            return min(interval, FALLBACK_POLL_INTERVAL_SECONDS)
        if subscription.is_live and not self.is_primary_store:
            return interval * SECONDARY_POLL_INTERVAL_FACTOR
        return interval

    def _claim_from_next_queue(self) -> bool:
        """Claim from the first ready queue that there is capacity for, or drop a paused one. Else return False."""
        self.needs_capacity = bool(self._ready_queues)
        if self._ready_queues:
            self._worker.rule_cache.record_pending_jobs()
        if self.completer.is_backlogged or not self._rules:
            return False
        for queue in self._ready_queues:
            if queue in self._rules.paused_queues:
                del self._ready_queues[queue]
                return True
            preview_tasks = partial(self._preview_tasks, queue, self._rules)
            limit, startable = self._worker.dispatcher.get_claim_size(queue, preview_tasks)
            if limit:
                self.needs_capacity = False
                request = create_claim_request(queue, limit, self._worker.info.id, self._rules, startable)
                self._claim_and_dispatch(request)
                return True
        return False

    def _preview_tasks(self, queue: str, rules: Rules, limit: int) -> set[str]:
        return self.store.claims.preview_tasks(create_claim_request(queue, limit, self._worker.info.id, rules, limit))

    def _claim_and_dispatch(self, request: ClaimRequest) -> None:
        queue = request.queue
        epoch, start_deadline_ns = self._get_start_conditions()
        self._unconfirmed_claims.add(request.token)
        rows, store_time, has_more, retry_delay, is_blocked, is_capped = self.store.claims.claim_jobs(request)
        self._unconfirmed_claims.confirm(request.token)
        self._update_queue_state(queue, has_more, retry_delay, is_blocked)
        if not rows:
            return
        submit_result = self.completer.submit_capped_result if is_capped else self.completer.submit_result
        claim = Claim(self.store, request, store_time, self._worker.context, submit_result)
        claim.epoch, claim.start_deadline_ns = epoch, start_deadline_ns
        has_released_jobs = self._worker.dispatcher.dispatch_jobs(rows, claim)
        if has_released_jobs:
            # Wait until they are ready again, or the next claim would start later jobs before them.
            self.completer.flush().wait(RELEASE_TIMEOUT_SECONDS)
            self._ready_queues[queue] = None
        if not has_more:
            self._claim_backoff.record_claim(queue)

    def _update_queue_state(self, queue: str, has_more: bool, retry_delay: float | None, is_blocked: bool) -> None:
        """Record when to claim from `queue` again, given these fields of its latest ClaimResult."""
        del self._ready_queues[queue]
        if has_more:
            self._ready_queues[queue] = None  # Now last in the round-robin order.
        self._retry_times.pop(queue, None)
        if retry_delay is not None:
            self._retry_times[queue] = monotonic() + retry_delay
        if is_blocked:
            self._blocked_queues.add(queue)
        else:
            self._blocked_queues.discard(queue)
