// One tool's page, with a tab for each side of it.

import { get, post, remove } from "./api.js";
import { usageChart } from "./chart.js";
import { action, confirmed } from "./dialogs.js";
import { code, fill, h } from "./dom.js";
import { runForm } from "./form.js";
import { badges } from "./library.js";
import { choice, topBar } from "./sidebar.js";
import { moment, phrase, t } from "./words.js";

const TABS = new Map([
  ["run", [t("Run"), runForm]],
  ["code", [t("Code"), source]],
  ["tests", [t("Tests"), tests]],
  ["versions", [t("Versions"), versions]],
  ["grants", [t("Grants"), grants]],
  ["use", [t("Use"), use]],
]);
const reload = () => dispatchEvent(new Event("hashchange"));

export async function toolView(name, [tab, version], signal) {
  const path = `/api/tools/${encodeURIComponent(name)}`;
  const link = `#/library/${encodeURIComponent(name)}`;
  const tool = { ...(await get(path, version ? { version } : {}, signal)), name, path, link };
  const chosen = TABS.has(tab) ? tab : "run";
  const tabs = [...TABS].map(([key, [label]]) =>
    h(
      "a",
      {
        href: `${link}/${key}`,
        "aria-current": key === chosen && "page",
        "data-focus": key === tab,
      },
      label,
    ),
  );
  const page = h(
    "div.page",
    h("h1", h("code", name)),
    h("p.description", tool.spec.description),
    badges(tool.versions.find((each) => each.version === tool.version)),
    h("div.tabs", tabs),
    TABS.get(chosen)[1](tool, signal),
  );
  return [
    topBar([h("a", { href: "#/library" }, t("Library")), ` / ${name}`]),
    h("div.scroller", page),
  ];
}

function source(tool) {
  const { writer, examiner } = tool.origin;
  return [
    tool.requirement && h("blockquote", tool.requirement),
    code(tool.source_html),
    writer && h("p.faint", t("Written by {0}, tested by {1}.", writer, examiner)),
  ];
}

function tests(tool) {
  return [
    tool.tests_html ? code(tool.tests_html) : h("p.empty", t("It has no test file.")),
    tool.cases.length && [h("h2", t("Your own cases")), h("pre.code.wrap", tool.cases.join("\n"))],
  ];
}

function versions(tool, signal) {
  const rows = tool.versions
    .toReversed()
    .map(({ version, at, verdict }) => [
      h("a", { href: `${tool.link}/code/${version}` }, t("Version {0}", version)),
      h("span.faint", `${moment(at)} · ${phrase(verdict)}`),
      version === tool.current
        ? h("span.badge.good", t("in use"))
        : action("plain", t("Roll back to this"), () => rollBack(tool, version)),
    ]);
  return [list(rows), rows.length > 1 && comparison(tool, signal)];
}

async function rollBack(tool, version) {
  const text = t(
    "Version {0} will run from now on, and must ask for its grants again. No version is deleted.",
    version,
  );
  if (!(await confirmed(t("Roll back {0}", tool.name), text, t("Roll back")))) return;
  await post(`${tool.path}/rollback`, { version });
  reload();
}

function comparison(tool, signal) {
  const options = Object.fromEntries(
    tool.versions.map(({ version }) => [version, t("Version {0}", version)]),
  );
  const pair = {
    against: `${tool.versions.at(-2).version}`,
    version: `${tool.versions.at(-1).version}`,
  };
  const shown = h("div.diff");
  let latest = 0;
  async function compare(change) {
    const mine = ++latest;
    const { html } = await get(`${tool.path}/diff`, Object.assign(pair, change), signal);
    if (mine !== latest) return;
    fill(shown, html ? code(html) : h("p.empty", t("The code and the tests are the same.")));
  }
  compare({});
  const older = choice(t("From"), options, pair.against, (against) => compare({ against }));
  const newer = choice(t("To"), options, pair.version, (version) => compare({ version }));
  return [h("div.heading", h("h2", t("Changes")), h("div.buttons", older, "→", newer)), shown];
}

function grants(tool) {
  const { grant, needs } = tool;
  const kinds = {
    packages: t("Install"),
    hosts: t("Connect to"),
    internal_hosts: t("Connect at a private address"),
    secrets: t("Read the secret"),
    write: t("Write in"),
    update: t("Replace without asking"),
  };
  const granted = () => h("span.badge.good", t("granted"));
  const rows = Object.entries(kinds).flatMap(([kind, label]) => [
    ...(grant[kind] ?? []).map((value) => [label, h("code", value), granted()]),
    ...(grant[kind] ? [] : (needs[kind] ?? [])).map((value) => [
      label,
      h("code", value),
      h("span.badge.doubt", t("will ask")),
    ]),
  ]);
  if (grant.always) rows.push([t("Run without asking"), h("span"), granted()]);
  if (!rows.length)
    return h(
      "p.empty",
      t("It needs no network, package, secret or folder, and has been granted none."),
    );
  const revoke = () => remove(`${tool.path}/grants`).then(reload);
  return [
    list(rows),
    Object.keys(grant).length && h("div.buttons", action("danger", t("Revoke all"), revoke)),
  ];
}

function use(tool, signal) {
  const rows = tool.runs.map((run) => [
    run.conversation
      ? h("a", { href: `#/chat/${run.conversation}` }, moment(run.at))
      : moment(run.at),
    h("span.faint", `${t("Version {0}", run.version)} · ${t("Calls")} ${run.calls}`),
    run.failures ? h("span.badge.doubt", t("{0} failed", run.failures)) : h("span"),
  ]);
  return [usageChart({ tool: tool.name }, signal), rows.length && list(rows)];
}

const list = (rows) =>
  h(
    "ul.list",
    rows.map((cells) => h("li", cells)),
  );
