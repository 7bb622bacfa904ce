// The kernels of each CUDA graph in their order, with the layers folded into one.

import { classColor } from "./colors.js";
import { html } from "./dom.js";
import { count, counted, duration, largest, percent, precise, sum } from "./format.js";
import { table } from "./table.js";
import { bar, classKey, empty, estimate, isSought, kernelLink, leading, note, placeText } from "./widgets.js";

const LEADING_GRAPHS = 3;

/** @typedef {PositionRow & Required<Pick<Group, "graph" | "position" | "repeats" | "replays" | "layers" | "class">>} Placed */

/** @param {Placed[]} rows Those of one graph. @param {Map<string, KernelRow>} kernels */
function graph(rows, kernels) {
  const [{ graph: number, replays, layers }] = rows;
  const layer = rows.filter((row) => row.repeats > 1);
  const time = (/** @type {Placed[]} */ own) => sum(own.map((row) => row.own_time_ns ?? 0));
  const isEstimate = rows.some((row) => row.time_estimated);
  const most = largest(rows.map((row) => row.own_time_ns));
  const each = (/** @type {Placed} */ row) => (row.own_time_ns ?? NaN) / (row.launches ?? NaN);
  const strip = (layer.length ? layer : rows).map((row) => ({
    name: row.label,
    value: row.own_time_ns ?? 0,
    color: classColor(row.class),
    estimated: row.time_estimated,
    tip: `Position ${row.position}: ${row.label}\n${row.time_estimated ? "~" : ""}${duration(each(row))} per launch`,
  }));
  const kernel = (/** @type {Placed} */ { name, label, kernels: all }) =>
    html(
      "span.beside",
      {},
      kernelLink(kernels.get(name ?? "") ?? { name: name ?? "", label }),
      all.length > 1 &&
        html(
          "span.tag",
          { tip: `Some layers run another kernel here\n${all.slice(1).join("\n")}`, tabindex: 0 },
          `${all.length - 1} more`,
        ),
    );
  /** @type {import("./table.js").Column<Placed>} */
  const modules = { title: "module", grows: true, cell: (row) => placeText("span", {}, row.detail ?? "") };
  return html(
    "section.graph",
    {},
    html(
      "p.summary",
      {},
      html("b", {}, `Graph ${number}`),
      `: ${counted(sum(rows.map((row) => row.repeats)), "kernel")}`,
      layer.length > 0 && `, in ${counted(layers, "layer")} of ${counted(layer.length, "kernel")}`,
      `. ${counted(replays, "replay")} of `,
      estimate(precise(time(rows) / replays), isEstimate),
      ", ",
      estimate(percent(sum(rows.map((row) => row.share ?? 0))), isEstimate),
      " of kernel time.",
    ),
    html(
      "div.breakdown",
      {},
      note(
        layer.length
          ? "One layer, from its first kernel to its last:"
          : "One replay, from its first kernel to its last:",
      ),
      bar(strip),
    ),
    table(
      [
        { title: "position", figure: true, cell: (row) => row.position },
        { title: "kernel", grows: true, cell: kernel },
        { title: "class", cell: (row) => classKey(row.class) },
        ...(rows.some((row) => row.detail) ? [modules] : []),
        { title: "repeats", figure: true, cell: (row) => count(row.repeats) },
        { title: "per launch", figure: true, cell: (row) => estimate(duration(each(row)), row.time_estimated) },
        {
          title: "per replay",
          figure: true,
          cell: (row) => estimate(precise(time([row]) / replays), row.time_estimated),
        },
        {
          title: "share",
          figure: true,
          cell: (row) =>
            html(
              "span.beside",
              {},
              estimate(percent(row.share), row.time_estimated),
              bar([{ name: "", value: row.own_time_ns ?? 0, color: classColor(row.class) }], most),
            ),
        },
      ],
      rows.filter(isRowSought),
    ),
  );
}

/** @param {Placed} row */
const isRowSought = (row) => isSought([row.label, row.class, row.detail].join(" "));

/** @param {PositionRow[]} positions @param {Map<string, KernelRow>} kernels @param {Overview} overview */
export function graphs(positions, kernels, { timeline }) {
  /** @type {Placed[][]} */
  const byNumber = [];
  for (const row of positions) if (row.graph) (byNumber[row.graph] ??= []).push(/** @type {Placed} */ (row));
  if (!byNumber.length) return empty("No kernel of a CUDA graph has a time in this selection");
  const [shown, more] = leading(
    "graphs",
    byNumber.filter((rows) => rows.some(isRowSought)),
    LEADING_GRAPHS,
  );
  const outside = positions.find((row) => !row.graph);
  return [
    shown.length ? shown.map((rows) => graph(rows, kernels)) : empty("No kernel of a graph matches the search"),
    more && note(more, " graphs"),
    outside && note(`Outside graphs: ${duration(outside.own_time_ns)}, ${percent(outside.share)} of kernel time.`),
    !!timeline &&
      timeline.coverage < 1 &&
      note("These are the latest replays in the window. Set From and To to see others."),
  ];
}
