// Start-up, and which view the address shows.

import { get, takeToken } from "./api.js";
import { chatView } from "./chat.js";
import { complain } from "./dialogs.js";
import { fill, h, icon } from "./dom.js";
import { libraryView } from "./library.js";
import { sidebar } from "./sidebar.js";
import { toolView } from "./tool.js";
import { language, t } from "./words.js";

const main = h("main");
let leaving = new AbortController();
let status;

async function route() {
  if (takeToken()) return location.reload();
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, section, ...rest] = location.hash.split("/").map(decodeURIComponent);
  document.body.classList.remove("menu-open");
  document.querySelector(".toast")?.remove();
  dispatchEvent(new Event("changed"));
  const view = await viewOf(section, rest, signal);
  if (signal.aborted) return;
  fill(main, view).querySelector("[data-focus]")?.focus({ preventScroll: true });
}

function viewOf(section, [name, ...rest], signal) {
  if (section !== "library") return chatView(status, name, signal);
  return name ? toolView(name, rest, signal) : libraryView(signal);
}

function lock() {
  leaving.abort();
  const field = h("input", {
    type: "password",
    required: true,
    pattern: "[!-~]+",
    "aria-label": t("Token"),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    localStorage.token = field.value.split("#token=").pop();
    location.reload();
  };
  const advice = t("Open the link that habilis serve printed, or paste its token here.");
  const form = h("form.buttons", { onsubmit }, field, h("button.primary", t("Open")));
  fill(
    document.body,
    h("main", h("div.welcome", icon("axe"), h("h1", "Habilis"), h("p", advice), form)),
  );
}

function shortcut(event) {
  if (event.key === "Escape") document.body.classList.remove("menu-open");
  const place = event.altKey && event.shiftKey && { KeyN: "#/", KeyL: "#/library" }[event.code];
  if (place) {
    event.preventDefault();
    location.hash = place;
  } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    main.querySelector("[data-focus]")?.focus();
  }
}

document.documentElement.lang = language;
document.documentElement.dataset.theme = localStorage.theme ?? "system";
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  complain(event.reason);
});
addEventListener("locked", lock, { once: true });
addEventListener("hashchange", route);
addEventListener("keydown", shortcut);
takeToken();
get("/api/status").then((answer) => {
  status = answer;
  fill(document.body, sidebar(status), main);
  return route();
});
