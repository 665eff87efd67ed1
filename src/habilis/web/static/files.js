// Images and downloads. No file is ever opened as a document of this origin.

import { request } from "./api.js";
import { action } from "./dialogs.js";
import { h, icon } from "./dom.js";
import { size } from "./words.js";

const IMAGES = new Map(
  Object.entries({
    png: "png",
    jpg: "jpeg",
    jpeg: "jpeg",
    gif: "gif",
    webp: "webp",
    svg: "svg+xml",
  }),
);
const MAX_IMAGES = 24;
const MAX_IMAGE_BYTES = 20 * 2 ** 20;
const DOWNLOAD_MS = 60_000;

export const fileList = (files, kind) => h(`div.files.${kind}`, files.map(entry));

function entry(file, place) {
  if (!file.url) return h("span.chip", { title: file.path }, icon("file"), h("span", file.path));
  const label = [icon("download"), h("span", file.name), h("small", size(file.bytes))];
  const button = action("chip", label, () => download(file));
  const type = IMAGES.get(file.name.split(".").pop().toLowerCase());
  return type && place < MAX_IMAGES && file.bytes <= MAX_IMAGE_BYTES
    ? h("figure", image(file, type), button)
    : button;
}

function image(file, type) {
  const element = h("img", { alt: file.name, onerror: () => element.remove() });
  const reader = new FileReader();
  reader.onload = () => (element.src = reader.result);
  content(file).then((blob) => reader.readAsDataURL(new Blob([blob], { type: `image/${type}` })));
  return element;
}

async function download(file) {
  const href = URL.createObjectURL(await content(file));
  h("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

const content = async (file) => (await request(file.url)).blob();
