// A call, a tool being built, and a question for the person.

import { action } from "./dialogs.js";
import { code, h, icon } from "./dom.js";
import { phrase, seconds, t } from "./words.js";

const BRIEF = 48;
const STATES = {
  waiting: t("Not finished"),
  running: t("Running"),
  done: t("Done"),
  failed: t("Failed"),
};

export function callCard(call, running, direct, old) {
  const state = call.state === "running" && !running ? "waiting" : call.state;
  const building = call.built !== null;
  const mark = h(`span.mark.${state}`, { role: "img", "aria-label": STATES[state] }, icon(state));
  const summary = h("summary", mark, building ? buildHeading(call) : callHeading(call));
  const open = old ? old.open : (direct && !call.id.includes(".")) || building;
  const kind = `details.card${call.id.includes(".") ? ".inner" : ""}`;
  return h(
    kind,
    { open },
    summary,
    h("div.body", building ? buildBody(call, state) : callBody(call)),
  );
}

const callHeading = (call) => [
  call.name === "run_plan"
    ? h("strong", t("Plan"))
    : h("code", call.shown.length > BRIEF ? call.name : call.shown),
  h("span.glance", call.outcome.slice(0, 200) || phrase(call.stages.at(-1) ?? "")),
  call.version && h("span.badge", `v${call.version}`),
  call.seconds !== null && h("span.time", seconds(call.seconds)),
];

const callBody = (call) => [
  call.code.plan ? code(call.code.plan) : h("pre.code.wrap.faint", call.shown),
  call.outcome && h(`pre.code.wrap.outcome.${call.state}`, { tabindex: 0 }, call.outcome),
  call.version && libraryLink(call.name),
];

const buildHeading = (call) => [
  h("strong", call.name === "fix_tool" ? t("Repair") : t("New tool")),
  h("code", call.built),
  h("span.glance"),
  call.state === "done" && h("span.badge.good", phrase(call.outcome)),
  call.seconds !== null && h("span.time", seconds(call.seconds)),
];

function buildBody(call, state) {
  const pane = (title, html) =>
    (html || state === "running") &&
    h("section", h("h3", title), html ? code(html) : h("div.pending"));
  return [
    h("p.faint", call.shown),
    h(
      "div.panes",
      pane(t("Code, by the writer"), call.code.writer),
      pane(t("Tests, by the examiner, written blind"), call.code.examiner),
    ),
    call.stages.length &&
      h(
        `ol.stages.${state}`,
        call.stages.map((stage) => h("li", phrase(stage))),
      ),
    call.state === "failed" && h("pre.code.wrap.outcome.failed", call.outcome),
    call.state === "done" && libraryLink(call.built),
  ];
}

const libraryLink = (name) =>
  h("a.more", { href: `#/library/${encodeURIComponent(name)}` }, t("Open in the library"));

/** No button takes the focus, so a key meant for the next message cannot approve anything. */
export function questionCard(question, answer) {
  return h(
    "section.panel.warning.ask",
    { "aria-label": t("Your approval is needed") },
    h("strong", icon("shield"), t("Your approval is needed")),
    h("p", question.text),
    question.detail && h("details", h("summary", t("Read the code")), code(question.detail)),
    h(
      "div.buttons",
      action("primary", t("Allow"), () => answer("yes")),
      question.offers_always &&
        action("plain", t("Always allow this tool"), () => answer("always")),
      action("plain", t("Decline"), () => answer("no")),
    ),
  );
}
