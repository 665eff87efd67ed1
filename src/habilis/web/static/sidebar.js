// Navigation, past conversations and preferences, and the bar above each view.

import { get } from "./api.js";
import { action } from "./dialogs.js";
import { h, icon, iconButton, patch } from "./dom.js";
import { day, language, t } from "./words.js";

const PAGE = 50;
export const STATES = { running: t("Running"), paused: t("Waiting for you"), failed: t("Failed") };
const toggleMenu = () => document.body.classList.toggle("menu-open");

export function topBar(title, ...buttons) {
  const menu = iconButton(
    "menu",
    t("Menu"),
    () => toggleMenu() && document.querySelector("nav a").focus(),
  );
  return h("header.bar", menu, h("div.title", title), buttons);
}

export function sidebar(status) {
  const list = h("div.past");
  const library = h("a.row", { href: "#/library" }, icon("library"), t("Library"));
  let [limit, latest] = [PAGE, 0];
  async function refresh(more = 0) {
    library.ariaCurrent = location.hash.startsWith("#/library") ? "page" : null;
    const mine = ++latest;
    const past = await get("/api/conversations", { limit: (limit += more) });
    if (mine !== latest) return;
    const older = ["older", null, () => action("quiet", t("Show older"), () => refresh(PAGE))];
    patch(list, [...rows(past), ...(past.length === limit ? [older] : [])]);
  }
  for (const event of ["changed", "focus"]) addEventListener(event, () => refresh());
  const nav = h(
    "nav",
    h("div.brand", icon("axe"), "Habilis"),
    h("a.row", { href: "#/" }, icon("plus"), t("New chat")),
    library,
    list,
    h("footer", h("div.model", status.model ?? t("No model is set")), preferences()),
  );
  return [nav, h("div.scrim", { onclick: toggleMenu })];
}

function* rows(past) {
  let heading;
  for (const { conversation, began, request, status } of past) {
    const title = day(began) === day(Date.now() / 1000) ? t("Today") : day(began);
    if (title !== heading) yield [`day ${conversation}`, (heading = title), () => h("h2", title)];
    const href = `#/chat/${conversation}`;
    const current = location.hash === href && "page";
    const mark = STATES[status] && h(`i.dot.${status}`, { role: "img", title: STATES[status] });
    const draw = () =>
      h("a.row", { href, "aria-current": current }, h("span", subject(request)), mark);
    yield [conversation, [status, current], draw];
  }
}

const subject = (request) => request.replace(/^\/.*\/uploads\/[^/]+\//, "").split("\n")[0];

function preferences() {
  const themes = { system: t("Auto"), light: t("Light"), dark: t("Dark") };
  const theme = choice(t("Theme"), themes, localStorage.theme, (value) => {
    document.documentElement.dataset.theme = localStorage.theme = value;
  });
  const tongue = choice(t("Language"), { en: "English", ja: "日本語" }, language, (value) => {
    localStorage.language = value;
    location.reload();
  });
  return h("div.buttons", theme, tongue);
}

export function choice(label, options, chosen, choose) {
  const items = Object.entries(options).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return h(
    "select",
    { "aria-label": label, onchange: (event) => choose(event.target.value) },
    items,
  );
}
