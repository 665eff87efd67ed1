// The page's language, and its numbers and dates.

import japanese from "./japanese.js";

export const language =
  localStorage.language ?? (navigator.language.startsWith("ja") ? "ja" : "en");

/** t("Version {0}", 2) */
export function t(english, ...values) {
  const known = language === "ja" && Object.hasOwn(japanese, english);
  return (known ? japanese[english] : english).replace(/\{(\d)\}/g, (_, place) => values[place]);
}

/** One of the runtime's own phrases, such as "7 of 7 passed", translated if it is a known one. */
export function phrase(text) {
  const numbers = [];
  const pattern = text.replace(/\d+/g, (digits) => `{${numbers.push(digits) - 1}}`);
  return Object.hasOwn(japanese, pattern) ? t(pattern, ...numbers) : text;
}

export const number = (value) => value.toLocaleString(language);
export const dollars = (value) => `$${value.toFixed(4)}`;
export const seconds = (value) =>
  value < 1 ? `${Math.round(value * 1000)} ms` : `${value.toFixed(1)} s`;
export const tokens = (usage) =>
  t("{0} tokens", number((usage.input_tokens ?? 0) + (usage.output_tokens ?? 0)));
export const day = (at) =>
  new Date(at * 1000).toLocaleDateString(language, { month: "short", day: "numeric" });
export const moment = (at) =>
  new Date(at * 1000).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" });
export const modelCalls = (count = 0) =>
  count === 1 ? t("1 model call") : t("{0} model calls", count);

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
