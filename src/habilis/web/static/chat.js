// The chat view: a welcome or a transcript, above the composer.

import { post, remove } from "./api.js";
import { Composer } from "./composer.js";
import { confirmed } from "./dialogs.js";
import { fill, h, icon, iconButton } from "./dom.js";
import { topBar } from "./sidebar.js";
import { showTimeline } from "./timeline.js";
import { Transcript } from "./transcript.js";
import { t } from "./words.js";

const NEAR_END = 80;

export function chatView(status, conversation, signal) {
  const [scroller, title] = [h("div.scroller"), h("span")];
  const composer = new Composer(status, conversation, {
    send,
    stop: () => transcript.cancel(),
    chose: greet,
  });
  const transcript = conversation && new Transcript(conversation, signal, drawn);
  const keepAtEnd = conversation && followEnd(scroller, transcript.element, signal);

  async function send(order) {
    const started = await post("/api/runs", { ...order, conversation });
    if (conversation) {
      keepAtEnd();
      transcript.watch();
    } else if (!signal.aborted) location.hash = `#/chat/${started.conversation}`;
  }
  function drawn(state) {
    composer.show(state);
    if (state.first === 0) fill(title, state.turns[0].request.split("\n")[0]);
  }
  function greet(bot) {
    if (!conversation) fill(scroller, welcome(status, bot, composer));
  }

  if (conversation) scroller.append(transcript.element);
  else greet(composer.bot);
  const buttons = conversation && [
    iconButton("clock", t("Timeline"), () => showTimeline(conversation)),
    iconButton("bin", t("Delete this conversation"), () => erase(conversation)),
  ];
  return [topBar(title, buttons), scroller, composer.element];
}

/** Stay at the end as the content grows, unless the person has scrolled up to read. */
function followEnd(scroller, content, signal) {
  let [following, top] = [true, 0];
  scroller.onscroll = () => {
    const near = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
    following = near || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  };
  scroller.onclick = (event) => (following &&= !event.target.closest("summary"));
  const observer = new ResizeObserver(
    () => following && scroller.scrollTo(0, scroller.scrollHeight),
  );
  observer.observe(content);
  signal.addEventListener("abort", () => observer.disconnect());
  return () => (following = true);
}

function welcome(status, name, composer) {
  const bot = status.bots.find((each) => each.name === name);
  const usual = [
    t("How many working days are there from 1 March to 15 April?"),
    t("Convert 1989-01-07 to the Japanese era calendar."),
    t("Make a tool that checks an ISBN-13."),
  ];
  const samples = (bot ? Object.values(bot.samples) : usual).map((text) =>
    h("button.sample", { onclick: () => composer.write(text) }, text),
  );
  return h(
    "div.welcome",
    icon("axe"),
    h("h1", bot?.title ?? t("What shall we work on?")),
    h(
      "p",
      bot?.description ??
        t("When a job needs a tool, Habilis writes one, tests it blind and keeps it."),
    ),
    status.model ? h("div.samples", samples) : setUp(status.problem),
  );
}

function setUp(problem) {
  const advice = t("Set a model and start the server again. The library works without one.");
  return h(
    "div.panel.warning",
    h("strong", advice),
    h("p", problem),
    h("pre.code", "habilis serve --model ollama:qwen3"),
  );
}

async function erase(conversation) {
  const text = t(
    "Its messages and files are deleted for good. Tools that it made stay in the library.",
  );
  if (!(await confirmed(t("Delete this conversation"), text, t("Delete")))) return;
  await remove(`/api/conversations/${conversation}`);
  location.hash = "#/";
}
