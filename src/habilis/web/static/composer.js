// Where a request is written. Its text, bot and files outlast a reload.

import { upload } from "./api.js";
import { complain } from "./dialogs.js";
import { fill, h, icon, iconButton, isComposing } from "./dom.js";
import { choice } from "./sidebar.js";
import { t } from "./words.js";

const PLAIN = "habilis";

export class Composer {
  #running = false;
  #sending = false;
  #uploading = new Map();

  constructor(status, conversation, handlers) {
    this.handlers = handlers;
    this.key = `draft ${conversation ?? ""}`;
    this.draft = JSON.parse(sessionStorage[this.key] ?? '{"text": "", "files": []}');
    const label = t("Message");
    this.field = h("textarea", {
      rows: 1,
      "data-focus": true,
      "aria-label": label,
      placeholder: t("Ask for anything"),
    });
    this.field.value = this.draft.text;
    this.field.oninput = () => this.#change({ text: this.field.value });
    this.field.onkeydown = (event) => this.#press(event);
    this.field.onpaste = (event) => this.#attach(event.clipboardData.files);
    this.chips = h("div.files");
    this.button = h("button.primary.square");
    this.element = this.#form(status);
    this.#change({});
  }

  get bot() {
    return this.draft.bot;
  }

  write(text) {
    this.#change({ text: (this.field.value = text) });
    this.field.focus();
  }

  show({ running, bot }) {
    this.#running = running;
    if (bot && ![...this.bots.options].some(({ value }) => value === bot)) {
      this.bots.append(h("option", { value: bot, disabled: true }, bot));
    }
    this.bots.value = this.draft.bot ?? bot ?? PLAIN;
    this.#change({});
  }

  #form(status) {
    const usable = status.bots.filter((bot) => !bot.error).map((bot) => [bot.name, bot.title]);
    this.bots = choice(
      t("Bot"),
      { [PLAIN]: "Habilis", ...Object.fromEntries(usable) },
      this.bot,
      (bot) => {
        this.#change({ bot });
        this.handlers.chose(bot);
      },
    );
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => {
      this.#attach(picker.files);
      picker.value = "";
    };
    const attach = iconButton("attach", t("Attach files"), () => picker.click());
    const form = h(
      "form.composer",
      this.chips,
      this.field,
      h("div.buttons", attach, picker, this.bots, this.button),
    );
    const handle = (name, work) =>
      form.addEventListener(name, (event) => {
        event.preventDefault();
        work?.(event);
      });
    handle("submit", () => (this.#running ? this.handlers.stop() : this.#send()));
    handle("dragover");
    handle("drop", (event) => this.#attach(event.dataTransfer.files));
    return form;
  }

  #press(event) {
    if (isComposing(event)) return;
    if (event.key === "Escape" && this.#running) this.handlers.stop();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    if (!this.#running) this.#send();
  }

  async #send() {
    if (this.#sending) return;
    this.#sending = true;
    try {
      const uploaded = await Promise.all(this.#uploading.values());
      const { text, files, bot } = this.draft;
      if (uploaded.includes(false) || (!text.trim() && !files.length)) return;
      await this.handlers.send({ prompt: text, bot, files: files.map(({ id }) => id) });
      this.field.value = this.field.value.replace(text, "");
      this.#change({
        text: this.field.value,
        files: this.draft.files.filter((file) => !files.includes(file)),
      });
    } finally {
      this.#sending = false;
    }
  }

  #attach(files) {
    for (const file of files) this.#uploading.set(file, this.#upload(file));
    this.#change({});
  }

  async #upload(file) {
    const id = await upload(file).catch(complain);
    this.#uploading.delete(file);
    this.#change(id ? { files: [...this.draft.files, { id, name: file.name }] } : {});
    return Boolean(id);
  }

  #change(changes) {
    sessionStorage[this.key] = JSON.stringify(Object.assign(this.draft, changes));
    const drop = (file) =>
      this.#change({ files: this.draft.files.filter((each) => each !== file) });
    fill(
      this.chips,
      this.draft.files.map((file) =>
        h(
          "span.chip",
          icon("file"),
          h("span", file.name),
          iconButton("failed", t("Remove"), () => drop(file)),
        ),
      ),
      [...this.#uploading.keys()].map((file) =>
        h("span.chip", icon("running"), h("span", file.name)),
      ),
    );
    const label = this.#running ? t("Stop") : t("Send");
    if (this.button.title === label) return;
    this.button.title = this.button.ariaLabel = label;
    fill(this.button, icon(this.#running ? "stop" : "send"));
  }
}
