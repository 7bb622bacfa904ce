// All kernels, in a table.

import { parameter, replace, to } from "./address.js";
import { get } from "./api.js";
import { classColor } from "./colors.js";
import { html } from "./dom.js";
import { UNKNOWN, count, counted, duration, fullPosition, largest, percent, shortPosition } from "./format.js";
import { reasonsOf, stallBar, whyNoSamples } from "./stalls.js";
import { sortedTable } from "./table.js";
import {
  MARKS,
  NO_KERNELS,
  bar,
  choice,
  classKey,
  empty,
  estimate,
  isSought,
  kernelLink,
  note,
  panel,
  placeText,
  searchField,
} from "./widgets.js";

/** It gives way to the columns of samples. @type {import("./table.js").Column<KernelRow>} */
const P99 = { title: "p99", figure: true, order: (row) => row.time_ns?.p99, cell: (row) => duration(row.time_ns?.p99) };

/** The words in a kernel's row. @param {KernelRow} kernel */
const shownText = ({ label, distinction, class: kind, call_site, hot_line, dominant_stall, roofline }) =>
  [
    label,
    distinction,
    kind,
    dominant_stall?.words,
    roofline?.bound,
    hot_line && shortPosition(hot_line),
    call_site?.frame,
  ].join(" ");

/** What only its tooltips and its own view show. @param {KernelRow} kernel */
const hiddenText = ({ name, library, call_site, hot_line }) =>
  [name, library, call_site?.label, call_site?.file, hot_line?.file].join(" ");

/** @param {Overview} overview @returns {import("./table.js").Column<KernelRow>[]} */
function sampledColumns({ totals, stall_words, kernels }) {
  const reasons = reasonsOf(totals.stall_families, stall_words);
  /** @type {import("./table.js").Column<KernelRow>[]} */
  const columns = [
    {
      title: "stall reason",
      order: (row) => row.dominant_stall?.words,
      cell: ({ stalls, dominant_stall: stall }) =>
        stalls && stall
          ? html(
              "span.beside",
              {},
              stallBar(stalls, reasons),
              html("span", { tip: reasons(stall.reason).tip }, `${stall.words} ${Math.round(100 * stall.share)}%`),
            )
          : UNKNOWN,
    },
    { title: "bound", order: (row) => row.roofline?.bound, cell: (row) => estimate(row.roofline?.bound ?? UNKNOWN) },
    {
      title: "hottest line",
      cell: ({ name, hot_line: hot }) =>
        hot
          ? placeText(
              "a.quiet.narrow",
              {
                href: to("kernel", { name, file: hot.file, line: hot.line, at: "code" }),
                tip: `${fullPosition(hot)}\n${hot.text?.trim() ?? ""}`,
              },
              shortPosition(hot),
            )
          : UNKNOWN,
    },
  ];
  return kernels.some((kernel) => kernel.hot_line) ? columns : columns.filter(({ title }) => title !== "hottest line");
}

/** @param {KernelRow} kernel */
function callSite({ name, call_site: site }) {
  if (!site) return UNKNOWN;
  const tip = [site.label, fullPosition(site), site.sites > 1 ? `The hottest of ${site.sites} call sites.` : ""]
    .filter(Boolean)
    .join("\n");
  const link = placeText("a.quiet", { href: to("kernel", { name, at: "call-sites" }), tip }, site.frame);
  const graphTip =
    "It ran in a CUDA graph. This line captured the graph, or replayed it if the capture was not recorded.";
  return html("span.beside", {}, link, site.via_graph && html("span.tag", { tip: graphTip }, "graph"));
}

export async function kernelsView() {
  const overview = await get("overview");
  const { kernels, classes, totals } = overview;
  const ofClass = kernels.filter((kernel) => (parameter("class") || kernel.class) === kernel.class);
  const matching = ofClass.filter((kernel) => isSought(shownText(kernel)));
  // A name that was pasted from another tool still finds its kernel.
  const rows = matching.length
    ? matching
    : ofClass.filter((kernel) => isSought(`${shownText(kernel)} ${hiddenText(kernel)}`));
  const most = largest(kernels.map((kernel) => kernel.share));
  const flag = (/** @type {number} */ findings) =>
    findings > 0 && html("span.flag", { tip: counted(findings, "finding") }, findings);
  /** @type {import("./table.js").Column<KernelRow>[]} */
  const columns = [
    {
      title: "kernel",
      grows: true,
      order: (row) => row.label,
      cell: (row) => html("span.beside", {}, kernelLink(row), flag(row.findings)),
    },
    { title: "class", order: (row) => row.class, cell: (row) => classKey(row.class) },
    {
      title: "share",
      figure: true,
      order: (row) => row.share,
      cell: (row) =>
        html(
          "span.beside",
          {},
          estimate(percent(row.share), row.time_estimated),
          bar([{ name: "", value: row.share ?? 0, color: classColor(row.class) }], most),
        ),
    },
    {
      title: "time",
      figure: true,
      order: (row) => row.own_time_ns,
      cell: (row) => estimate(duration(row.own_time_ns), row.time_estimated),
    },
    { title: "launches", figure: true, order: (row) => row.launches, cell: (row) => count(row.launches) },
    {
      title: "p50",
      figure: true,
      order: (row) => row.time_ns?.p50,
      cell: (row) => estimate(duration(row.time_ns?.p50), row.time_estimated),
    },
    ...(totals.samples ? sampledColumns(overview) : [P99]),
    { title: "call site", grows: true, order: (row) => row.call_site?.frame, cell: callSite },
  ];
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    replace({ class: target.value, page: null });
  const aside = [
    choice(parameter("class"), [["", "All classes"], ...classes.map(({ label }) => [label, label])], {
      "aria-label": "Class",
      onchange,
    }),
    searchField("Search kernels"),
  ];
  return panel(
    rows.length < kernels.length
      ? `${count(rows.length)} of ${counted(kernels.length, "kernel")}`
      : counted(rows.length, "kernel"),
    { id: "kernels", aside },
    rows.length > matching.length &&
      note("No row shows these words. These kernels have them in their full names, modules or paths."),
    rows.length
      ? sortedTable(columns, rows, "share")
      : empty(kernels.length ? "No kernel matches the search" : NO_KERNELS),
    rows.length > 0 &&
      note(`${MARKS} ‹Words› tell apart kernels with the same label. A number after a kernel counts its findings.`),
    kernels.length > 0 && !totals.samples && note(`There are no stalls or lines to show. ${whyNoSamples(overview)}.`),
  );
}
