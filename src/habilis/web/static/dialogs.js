// What appears over the page: dialogs, and errors.

import { h, iconButton } from "./dom.js";
import { t } from "./words.js";

export function dialog(kind, title, ...content) {
  const header = h(
    "header",
    h("h2", title),
    iconButton("failed", t("Close"), () => box.close()),
  );
  const box = h(
    `dialog.${kind}`,
    { "aria-label": title, onclose: () => box.remove() },
    header,
    content,
  );
  document.body.append(box);
  box.showModal();
  return box;
}

export function confirmed(title, text, verb) {
  const buttons = [
    h("button", { autofocus: true }, t("Cancel")),
    h("button.danger", { value: "yes" }, verb),
  ];
  const box = dialog(
    "question",
    title,
    h("p", text),
    h("form.buttons", { method: "dialog" }, buttons),
  );
  return new Promise((resolve) =>
    box.addEventListener("close", () => resolve(box.returnValue === "yes")),
  );
}

export function complain(error) {
  if (error.name === "AbortError" || error.status === 401) return;
  document.querySelector(".toast")?.remove();
  const toast = h(
    "div.toast",
    { role: "alert" },
    h("span", error.message),
    iconButton("failed", t("Close"), () => toast.remove()),
  );
  document.body.append(toast);
}

/** A button that cannot be pressed again until its work is over. */
export function action(kind, label, work) {
  const button = h(`button.${kind}`, { type: "button" }, label);
  button.onclick = async () => {
    button.disabled = true;
    await work().finally(() => (button.disabled = false));
  };
  return button;
}
