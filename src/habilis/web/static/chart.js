// Thirty days of calls, beside the tokens that building cost.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { day, dollars, number, t } from "./words.js";

export function usageChart(query, signal) {
  const element = h("div.charts");
  get("/api/usage", { ...query, utc_offset: -60 * new Date().getTimezoneOffset() }, signal).then(
    (use) => {
      const failures = total(use.days, "failures");
      const price = use.build_dollars !== null && t("about {0}", dollars(use.build_dollars));
      fill(
        element,
        chart(use.days, t("Calls"), failures && t("{0} failed", number(failures)), [
          "calls",
          "failures",
        ]),
        chart(use.days, t("Tokens spent on building"), price, ["build_tokens"]),
      );
    },
  );
  return element;
}

const total = (days, field) => days.reduce((sum, each) => sum + each[field], 0);

/** The first field is the whole bar. Any other is a part of it. */
function chart(days, title, aside, fields) {
  const highest = Math.max(1, ...days.map((each) => each[fields[0]]));
  const columns = days.map((each) => {
    const bars = fields.map((field) => {
      const bar = h(`i.${field}`);
      bar.style.height = `${(100 * each[field]) / highest}%`;
      return bar;
    });
    return h("div", { title: `${day(each.start)}: ${number(each[fields[0]])}` }, bars);
  });
  return h(
    "figure.chart",
    h(
      "figcaption",
      h("span.faint", title),
      h("strong", number(total(days, fields[0]))),
      h("span.faint", aside),
    ),
    h("div.bars", { role: "img", "aria-label": t("{0}, day by day", title) }, columns),
    h("div.axis", h("span", day(days[0].start)), h("span", t("Today"))),
  );
}
