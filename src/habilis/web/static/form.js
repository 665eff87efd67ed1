// A form from a tool's JSON Schema. Each field reads as JSON text, which keeps large integers whole.

import { postText, upload } from "./api.js";
import { action } from "./dialogs.js";
import { fill, h, isComposing } from "./dom.js";
import { Transcript } from "./transcript.js";
import { t } from "./words.js";

export function runForm(tool, signal) {
  const { properties = {}, required = [] } = tool.spec.parameters;
  const fields = Object.entries(properties).map(([name, schema]) =>
    field(name, schema, required.includes(name)),
  );
  const [outcome, button] = [h("div"), h("button.primary", t("Run"))];
  const stop = action("plain", t("Stop"), () => transcript.cancel());
  let transcript;
  let replaced = new AbortController();
  const busy = ({ running }) => (stop.hidden = !(button.disabled = running));

  async function start() {
    const members = (await Promise.all(fields.map((each) => each.member()))).filter(Boolean);
    const { conversation } = await postText(
      `${tool.path}/run`,
      `{"by_person": true, "arguments": {${members}}}`,
    );
    replaced.abort();
    replaced = new AbortController();
    transcript = new Transcript(conversation, AbortSignal.any([signal, replaced.signal]), busy);
    fill(outcome, transcript.element);
  }
  function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    start().catch((error) => {
      button.disabled = false;
      throw error;
    });
  }
  const onkeydown = (event) =>
    event.key === "Enter" &&
    event.target.matches("input") &&
    isComposing(event) &&
    event.preventDefault();
  busy({ running: false });
  const buttons = h(
    "div.buttons",
    button,
    stop,
    h("span.faint", t("Runs in the sandbox, with no model.")),
  );
  return [
    h(
      "form.arguments",
      { onsubmit, onkeydown },
      fields.map((each) => each.element),
      buttons,
    ),
    outcome,
  ];
}

function field(name, whole, required) {
  const options = (whole.anyOf ?? [whole]).filter((each) => each.type !== "null");
  const nullable = options.length < (whole.anyOf?.length ?? 0);
  const schema = options.length === 1 ? { ...whole, ...options[0] } : whole;
  const { element, read, kind, empty, extra } = control(schema);
  const blank = required ? (nullable ? "null" : empty) : undefined;
  element.required = required && blank === undefined;
  if (schema.default != null)
    element.placeholder =
      typeof schema.default === "string" ? schema.default : JSON.stringify(schema.default);
  const title = h("span", h("code", name), h("small", kind, !required && ` · ${t("optional")}`));
  return {
    element: h(
      "div.field",
      h("label", title, element),
      extra,
      schema.description && h("small", schema.description),
    ),
    async member() {
      const text = element.value === "" ? blank : await read(element.value);
      return text && `${JSON.stringify(name)}: ${text}`;
    },
  };
}

function control(schema) {
  const { type, format } = schema;
  if (schema.enum || type === "boolean") return selection(schema.enum ?? [true, false], type);
  if (format === "path" || schema.items?.format === "path") return paths(type === "array");
  if (type === "integer" || type === "number") {
    const element = h("input", { type: "number", step: type === "number" ? "any" : 1 });
    return {
      element,
      kind: type,
      read: (text) => (/^-?\d+$/.test(text) ? `${BigInt(text)}` : `${Number(text)}`),
    };
  }
  if (type !== "string") return json(type);
  if (format === "date")
    return { element: h("input", { type: "date" }), kind: format, read: JSON.stringify };
  return {
    element: h("textarea", { rows: 1 }),
    kind: format ?? type,
    read: JSON.stringify,
    empty: '""',
  };
}

function selection(values, kind) {
  const options = values.map((value) => h("option", { value: JSON.stringify(value) }, `${value}`));
  return { element: h("select", h("option"), options), kind, read: (text) => text };
}

/** A chosen file is uploaded when the tool is run. Typed text names a new file or a granted one. */
function paths(several) {
  const element = h("textarea", {
    rows: 1,
    placeholder: t("Choose a file, or name one to be made"),
  });
  const picker = h("input", { type: "file", multiple: several, "aria-label": t("Attach files") });
  picker.onchange = () => (element.value = [...picker.files].map((file) => file.name).join("\n"));
  async function read(text) {
    const sent = (name) =>
      [...picker.files].filter((file) => file.name === name).map(upload)[0] ?? name;
    const values = await Promise.all(text.trim().split("\n").map(sent));
    return JSON.stringify(several ? values : values[0]);
  }
  return { element, read, kind: t("file"), extra: picker };
}

function json(type) {
  const element = h("textarea.mono", {
    rows: 2,
    spellcheck: "false",
    placeholder: { array: "[…]", object: "{…}" }[type],
  });
  element.oninput = () => {
    try {
      element.setCustomValidity("");
      if (element.value) JSON.parse(element.value);
    } catch {
      element.setCustomValidity(t("This is not valid JSON."));
    }
  };
  return { element, kind: "JSON", read: (text) => text };
}
