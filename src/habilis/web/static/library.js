// The library view: a search, the chart and a page of tools.

import { get } from "./api.js";
import { usageChart } from "./chart.js";
import { fill, h, icon, patch } from "./dom.js";
import { topBar } from "./sidebar.js";
import { number, phrase, t } from "./words.js";

export async function libraryView(signal) {
  const [tiles, below, count, chart] = [h("div.tools"), h("div"), h("span.count"), h("div")];
  const label = t("Search tools");
  const field = h("input", {
    type: "search",
    maxlength: 1000,
    "data-focus": true,
    placeholder: label,
    "aria-label": label,
  });
  let latest = 0;
  async function show(page) {
    const mine = ++latest;
    const found = await get("/api/tools", { q: field.value, page }, signal);
    if (mine !== latest) return;
    chart.hidden = Boolean(field.value) || !found.total;
    fill(count, number(found.total));
    const none = field.value
      ? t("No tool matches.")
      : t("The library is empty. Ask for something in a chat.");
    // A tile that stays is not drawn again, or late results would swallow its Enter or click.
    patch(
      tiles,
      found.tools.map((tool) => [tool.summary.name, tool, () => tile(tool)]),
    );
    fill(below, found.total ? pager(page, found.pages, show) : h("p.empty", none));
  }
  field.oninput = () => show(1);
  await show(1);
  chart.append(usageChart({}, signal));
  const heading = h(
    "div.heading",
    h("h1", t("Library"), count),
    h("label.search", icon("search"), field),
  );
  const results = h("div.results", tiles, below);
  return [topBar(""), h("div.scroller", h("div.page", heading, chart, results))];
}

const tile = ({ summary, description }) =>
  h(
    "a.tile",
    { href: `#/library/${encodeURIComponent(summary.name)}` },
    h("code", summary.name),
    h("p", description),
    badges(summary),
  );

export function badges(summary) {
  const marks = [
    ["badge", `v${summary.version}`],
    [summary.tested ? "badge.good" : "badge.doubt", phrase(summary.verdict)],
    ["badge", summary.blind && t("blind tests")],
    [
      "badge",
      summary.strength !== null && t("test strength {0}%", Math.round(summary.strength * 100)),
    ],
    ["badge", summary.routine && t("routine")],
    ["badge", summary.pinned && t("pinned")],
    ["badge.doubt", summary.provisional && t("provisional")],
    ["badge.doubt", summary.state === "archived" && t("archived")],
    ["badge.doubt", summary.merged_into && t("merged into {0}", summary.merged_into)],
  ];
  return h(
    "div.badges",
    marks.map(([kind, text]) => text && h(`span.${kind}`, text)),
  );
}

function pager(page, pages, show) {
  const to = (target, label) =>
    h("button", { disabled: target < 1 || target > pages, onclick: () => show(target) }, label);
  return (
    pages > 1 &&
    h(
      "div.buttons.pager",
      to(page - 1, t("Previous")),
      `${page} / ${pages}`,
      to(page + 1, t("Next")),
    )
  );
}
