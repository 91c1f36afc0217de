const list = document.querySelector("ol");
const bar = document.querySelector("progress");
const statusLine = document.querySelector("[role=status]");
const stopButton = document.querySelector("#running button");
const ENDINGS = { succeeded: "Done.", cancelled: "Stopped.", failed: "The count failed.", gone: "The count has expired." };

// After a lost connection the browser reconnects by itself, and carries on from the last item it got.
const source = new EventSource(list.dataset.events);
const on = (name, handle) => source.addEventListener(name, (event) => handle(JSON.parse(event.data)));

function finish(state) {
  source.close();
  statusLine.textContent = ENDINGS[state];
  stopButton.disabled = true;
  bar.value = state === "succeeded" ? bar.max : bar.value; // A bar that has no value keeps moving.
}

on("item", ({ product, counted }) => {
  list.appendChild(document.createElement("li")).textContent = `${product}: ${counted}`;
});
on("progress", ({ done, total, message }) => {
  Object.assign(bar, { max: total, value: done });
  statusLine.textContent = message;
});
on("restart", () => list.replaceChildren());
on("end", ({ state }) => finish(state));
source.onerror = () => source.readyState === EventSource.CLOSED && finish("gone");
