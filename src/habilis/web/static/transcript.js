// A conversation's turns, kept up to date from the server's stream.

import { frames, post } from "./api.js";
import { callCard, questionCard } from "./cards.js";
import { action } from "./dialogs.js";
import { fill, h, icon, markup, patch } from "./dom.js";
import { fileList } from "./files.js";
import { modelCalls, t, tokens } from "./words.js";

const RETRY_MS = 1000;

export class Transcript {
  element = h("div.transcript");
  #turns = [];
  #draft = h("div.prose.draft");
  #watching;
  #running;

  constructor(conversation, signal, drawn = () => {}) {
    Object.assign(this, {
      path: `/api/conversations/${encodeURIComponent(conversation)}`,
      signal,
      drawn,
    });
    // It may have been answered or continued somewhere else meanwhile.
    addEventListener("focus", () => this.#running || this.watch(), { signal });
    this.watch();
  }

  cancel() {
    return post(`${this.path}/cancel`);
  }

  async watch() {
    this.#watching?.abort();
    this.#watching = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#watching.signal]);
    do {
      try {
        for await (const state of frames(`${this.path}/view`, signal)) this.#show(state);
        if (!this.#running) return;
      } catch (error) {
        if (!(error instanceof TypeError)) throw error; // Which is how a lost connection fails.
        this.element.dataset.offline = t("The server cannot be reached. Trying again…");
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    } while (!signal.aborted);
  }

  async #resume(answers) {
    await post(`${this.path}/resume`, { answers }).finally(() => this.watch());
  }

  #show(state) {
    delete this.element.dataset.offline;
    markup(this.#draft, state.draft);
    if (!state.turns) return;
    if (this.#running !== state.running) dispatchEvent(new Event("changed"));
    this.#running = state.running;
    this.#turns.splice(state.first, Infinity, ...state.turns);
    const entries = this.#turns.map((turn, number) => {
      const last = number === this.#turns.length - 1;
      const draw = (old) => patch(old ?? h("article.turn"), this.#parts(turn, last));
      return [number, [turn, last, last && state.running], draw];
    });
    patch(this.element, entries);
    this.drawn(state);
  }

  *#parts(turn, last) {
    const running = last && this.#running;
    if (turn.attached.length && !turn.direct)
      yield ["attached", turn.attached, () => fileList(turn.attached, "mine")];
    if (turn.request) yield ["request", null, () => h("div.request", turn.request)];
    for (const [place, item] of turn.items.entries()) {
      if (item.type === "said") yield [place, item, () => markup(h("div.prose"), item.html)];
      else yield [item.id, [item, running], (old) => callCard(item, running, turn.direct, old)];
    }
    if (last) yield ["draft", null, () => this.#draft];
    if (turn.made.length) yield ["made", turn.made, () => fileList(turn.made, "made")];
    for (const [place, text] of notices(turn).entries())
      yield [`notice ${place}`, text, () => h("p.notice", text)];
    if (last && !running) yield* this.#whatNext(turn);
    yield ["account", [running, turn.status, turn.usage], (old) => account(turn, running, old)];
  }

  *#whatNext(turn) {
    for (const question of turn.questions) {
      const answer = (answer) =>
        this.#resume([{ call: question.call, topic: question.topic, answer }]);
      yield [`question ${question.call}`, question, () => questionCard(question, answer)];
    }
    if (turn.status === "unfinished" || (turn.status === "failed" && turn.can_resume)) {
      const reason =
        turn.error ?? t("This run is not going on in this server. Carrying on takes it over.");
      const text = ["interrupted", "stopped"].includes(turn.reason) ? t("Stopped.") : reason;
      const button = action("plain", t("Carry on"), () => this.#resume([]));
      yield ["failure", text, () => h("div.panel.failure", h("p", text), button)];
    }
  }
}

const notices = (turn) =>
  [
    ...turn.notices,
    turn.hidden_calls && t("{0} more calls are in the timeline.", turn.hidden_calls),
    turn.cut_short && t("A limit cut this answer short."),
    turn.unanswered_requests &&
      t("Requests with no reply, at unknown cost: {0}", turn.unanswered_requests),
    turn.unaided && t("No tool ran, so any figures are the model's own."),
  ].filter(Boolean);

/** The runtime's own account, whatever the model's prose claims. One element, for screen readers. */
function account(turn, running, line = h("p.account", { role: "status" })) {
  if (running) return fill(line, icon("running"), t("Working…"));
  const failed = turn.items.filter((item) => item.state === "failed").length;
  const parts = [
    { done: t("Done"), paused: t("Waiting for you") }[turn.status] ?? t("Not finished"),
    failed && t("Failed calls: {0}", failed),
    modelCalls(turn.usage.model_calls),
    turn.usage.model_calls && tokens(turn.usage),
  ];
  return fill(line, parts.filter(Boolean).join(" · "));
}
