// A conversation step by step: who was sent what, what ran, and the cost.

import { get } from "./api.js";
import { dialog } from "./dialogs.js";
import { h } from "./dom.js";
import { dollars, modelCalls, phrase, seconds, t, tokens } from "./words.js";

const MAX_SHOWN = 12_000;

export async function showTimeline(conversation) {
  const ledger = await get(`/api/conversations/${conversation}/log`);
  const providers = ledger.providers.map((each) =>
    h("p.faint", t("Sent to {0} at {1}", each.model, each.endpoint), ` · ${spent(each)}`),
  );
  dialog(
    "drawer",
    t("Timeline"),
    ledger.runs.map(run),
    h("footer", h("strong", spent(ledger)), providers),
  );
}

const cost = (spending) => [
  tokens(spending.usage),
  spending.cost === null ? t("cost unknown") : dollars(spending.cost),
];
const spent = (spending) => [modelCalls(spending.usage.model_calls), ...cost(spending)].join(" · ");

function run(run) {
  const steps = run.steps.map((step) => {
    const [title, note, ...texts] = described(step);
    const body = texts.filter(Boolean).map((text) => h("pre.code.wrap", text.slice(0, MAX_SHOWN)));
    const heading = [h("time", step.at.slice(11, 19)), h("strong", title), h("span.faint", note)];
    const kind = `li.${step.type}${step.error ? ".failed" : ""}`;
    return h(kind, body.length ? h("details", h("summary", heading), body) : h("div", heading));
  });
  return h("section", h("h3", run.request.slice(0, 200)), h("ol.timeline", steps));
}

function described(step) {
  if (step.type === "remark") return ["", phrase(step.text)];
  if (step.type === "call") {
    const outcome = step.error ?? JSON.stringify(step.result, null, 2);
    return [
      step.name,
      step.seconds !== null && seconds(step.seconds),
      JSON.stringify(step.arguments, null, 2),
      outcome,
    ];
  }
  const sent = (step.sent ?? []).map((each) => `→ ${each.text}`);
  sent.push(...step.files.map((file) => `→ ${t("Sent whole: {0}", file)}`));
  const reply =
    step.reply === null ? t("No reply came.") : `← ${step.reply} ${step.calls.join(", ")}`;
  return [phrase(step.role), [step.model, ...cost(step)].join(" · "), ...sent, reply];
}
