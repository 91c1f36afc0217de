// Every page works without this file. It adds auto-refresh, multi-row selection, the preview of a schedule's runs,
// and automatic continuation of a bulk action.
"use strict";
{
  const REFRESH_INTERVAL_MS = 5000;
  const POINTER_IDLE_MS = 1000;
  const TIMEOUT_MS = 30000;
  const query = (selector) => document.querySelector(selector);
  const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

  async function fetchFragment(url) {
    // A redirect is the login page: the session has ended.
    const response = await fetch(url, {
      headers: { "X-Eddyq-Part": "live" },
      redirect: "manual",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (!response.ok) throw new Error(response.statusText);
    return new DOMParser().parseFromString(await response.text(), "text/html").body;
  }

  const getCheckedBoxes = () => queryAll("input[name=id]:checked");

  function updateSelectionControls() {
    const boxes = queryAll("input[type=checkbox][name=id]");
    const toggle = query("[data-select-all]");
    if (!toggle) return;
    const checkedBoxes = getCheckedBoxes();
    toggle.hidden = false;
    toggle.checked = checkedBoxes.length === boxes.length;
    toggle.indeterminate = checkedBoxes.length > 0 && !toggle.checked;
    for (const box of boxes) box.closest("tr").classList.toggle("selected", box.checked);
    for (const button of queryAll("[data-needs-selection]")) {
      button.disabled = !checkedBoxes.some((box) => box.dataset.actions.split(" ").includes(button.value));
    }
    query("[data-selected-count]").textContent = checkedBoxes.length;
  }

  let lastClicked = null;
  document.addEventListener("click", ({ target, shiftKey }) => {
    const boxes = queryAll("input[type=checkbox][name=id]");
    if (target.matches("[data-select-all]")) {
      for (const box of boxes) box.checked = target.checked;
    } else if (boxes.includes(target)) {
      if (shiftKey && boxes.includes(lastClicked)) {
        const [from, to] = [boxes.indexOf(lastClicked), boxes.indexOf(target)].sort((a, b) => a - b);
        for (const box of boxes.slice(from, to + 1)) box.checked = target.checked;
      }
      lastClicked = target;
    } else {
      return;
    }
    updateSelectionControls();
  });
  // pageshow also fires after Back, when the browser has restored the checkboxes.
  window.addEventListener("pageshow", updateSelectionControls);

  function startAutoRefresh(region, button) {
    let lastPointerEventAt = -Infinity;
    let hasFailed = false;
    let nextRefreshAt = performance.now() + REFRESH_INTERVAL_MS;
    const isPaused = () => sessionStorage.getItem("eddyq.paused") === "1";
    const hasTextSelection = () => !getSelection().isCollapsed && region.contains(getSelection().anchorNode);
    const isSuspended = () => isPaused() || document.hidden || getCheckedBoxes().length > 0 || hasTextSelection();
    // Rows must not move while the user is about to click one.
    const isPointerActive = () => performance.now() - lastPointerEventAt < POINTER_IDLE_MS;

    function updateStatusButton() {
      let state = hasFailed ? "stale" : "live";
      if (isSuspended()) state = "paused";
      if (button.dataset.state === state) return;
      button.dataset.state = state;
      button.textContent = button.dataset[state];
    }

    function replaceContent(fragment) {
      const focusable = "a, button, input, summary, [tabindex]";
      const getNodeKey = (node) => `${node.href ?? node.value} ${node.form?.elements.name?.value} ${node.ariaLabel}`;
      const focusedKey = region.contains(document.activeElement) && getNodeKey(document.activeElement);
      const openById = new Map(queryAll("details[id]", region).map((details) => [details.id, details.open]));
      const scrollOffsets = queryAll(".eq-scroll, pre", region).map((box) => [box.scrollLeft, box.scrollTop]);
      region.replaceChildren(...fragment.childNodes);
      for (const details of queryAll("details[id]", region)) details.open = openById.get(details.id) ?? details.open;
      queryAll(".eq-scroll, pre", region).forEach((box, index) => box.scrollTo(...(scrollOffsets[index] ?? [0, 0])));
      const nodeToFocus = queryAll(focusable, region).find((node) => getNodeKey(node) === focusedKey);
      nodeToFocus?.focus({ preventScroll: true });
      updateSelectionControls();
    }

    async function refreshIfDue() {
      if (performance.now() >= nextRefreshAt && !isSuspended() && !isPointerActive()) {
        const startedAt = performance.now();
        try {
          const fragment = await fetchFragment(location.href);
          if (!isSuspended() && !isPointerActive()) replaceContent(fragment);
          hasFailed = false;
        } catch {
          hasFailed = true;
        }
        // Back off when the server is slow.
        nextRefreshAt = performance.now() + Math.max(REFRESH_INTERVAL_MS, 5 * (performance.now() - startedAt));
      }
      updateStatusButton();
      setTimeout(refreshIfDue, 250);
    }

    for (const type of ["pointermove", "pointerdown"]) {
      region.addEventListener(type, () => (lastPointerEventAt = performance.now()));
    }
    button.addEventListener("click", () => {
      sessionStorage.setItem("eddyq.paused", isPaused() ? "" : "1");
      nextRefreshAt = 0;
      updateStatusButton();
    });
    button.hidden = false;
    refreshIfDue();
  }

  function startLivePreview(preview) {
    const form = preview.closest("form");
    let latestRequestId = 0; // Debounces the input, and discards responses that arrive out of order.
    async function updatePreview(requestId) {
      if (requestId !== latestRequestId) return;
      const timing = ["cron", "every", "timezone"].map((name) => [name, form.elements[name].value]);
      const url = `${preview.dataset.preview}?${new URLSearchParams(timing)}`;
      const fragment = await fetchFragment(url).catch(() => null);
      if (requestId === latestRequestId) preview.replaceChildren(...(fragment?.childNodes ?? []));
    }
    form.addEventListener("input", ({ target }) => {
      if (["cron", "every", "timezone"].includes(target.name)) setTimeout(updatePreview, 250, ++latestRequestId);
    });
  }

  // The server does not trim filters, since a group's name may end in a space. Trim only what the user typed or pasted.
  query(".eq-filters")?.addEventListener("formdata", ({ target, formData }) => {
    for (const [name, value] of [...formData]) {
      const cleanedValue = value === target.elements[name].defaultValue ? value : value.trim();
      if (cleanedValue) formData.set(name, cleanedValue);
      else formData.delete(name);
    }
  });

  if (query("#eq-refresh")) startAutoRefresh(query("#eq-live"), query("#eq-refresh"));
  queryAll("[data-preview]").forEach(startLivePreview);
  // Not after Back or a reload, which would resume an action that the user has stopped.
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") query("form[data-continue]")?.submit();
}
