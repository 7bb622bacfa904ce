// Findings, each with the way to its code.

import { to, viewName } from "./address.js";
import { html } from "./dom.js";
import { duration, fullPosition, percent, precise, shortPosition, words } from "./format.js";
import { term } from "./terms.js";
import { estimate, kernelLink } from "./widgets.js";

/** The findings whose evidence is in the view of the ranks. */
export const RANK_FINDINGS = ["late_ranks", "straggler", "expert_imbalance", "exposed_communication"];

/** For findings that name neither a kernel nor a line. @type {Record<string, [string, string, Query?]>} */
const EVIDENCE = {
  host_bound_steps: ["overview", "Idle time", { at: "wall-time" }],
  launch_bound: ["overview", "Idle time", { at: "wall-time" }],
  gpu_idle: ["overview", "Idle time", { at: "wall-time" }],
  small_batches: ["steps", "Steps"],
  graph_padding: ["model", "Operators", { by: "operator" }],
  unfused_kernels: ["model", "Model"],
};

/** @param {Finding} finding @param {KernelRow | undefined} kernel */
function lead(finding, kernel) {
  const button = (/** @type {string} */ href, /** @type {Position | null} */ position, text = "") =>
    html(
      "a.button.lead",
      { href, tip: position && fullPosition(position) },
      position?.file ? html("code", {}, shortPosition(position)) : text,
      " →",
    );
  const { file, line } = finding;
  // The sampler has many kernels, which the flame graph shows together.
  if (finding.id === "sampler_sorts") return file && button(to("flame", { search: shortPosition(finding) }), finding);
  if (finding.id === "stuck_step") return button(to("steps"), null, "Evidence");
  if (RANK_FINDINGS.includes(finding.id)) return viewName() !== "ranks" && button(to("ranks"), null, "Ranks");
  if (finding.kernel === null) {
    if (file) return button(to("overview", { at: "wall-time", file, line }), finding);
    const [view, text, values] = EVIDENCE[finding.id] ?? [];
    return view && button(to(view, { ...values, idle: values?.at && finding.phase }), null, text);
  }
  const name = finding.kernel;
  if (file || finding.pcs.length) {
    return button(to("kernel", { name, file, line, pc: finding.pcs[0], at: "code" }), finding, "Instructions");
  }
  const hot = kernel?.hot_line;
  if (hot) return button(to("kernel", { name, file: hot.file, line: hot.line, at: "code" }), hot);
  return button(to("kernel", { name, at: "call-sites" }), kernel?.call_site ?? null, "Call sites");
}

/** @param {Finding} finding @param {number} gpus */
function stake({ at_stake_share: share, at_stake_ns: time, at_stake_per_step_ns: perStep, at_stake_of, phase }, gpus) {
  const detail =
    perStep !== null && phase
      ? `${precise(perStep)} per ${phase === "other" ? "" : `${phase} `}step`
      : time !== null && duration(time / gpus) + (gpus > 1 ? " per GPU" : "");
  if (share === null && !detail) return html("div.stake");
  return html(
    "div.stake",
    {},
    html("b", {}, html("small", {}, "up to "), estimate(share === null ? duration(time) : percent(share))),
    term("cost", at_stake_of ? `of ${words(at_stake_of)}` : "cost"),
    share !== null && detail && html("span", {}, estimate(detail)),
  );
}

/** @param {Finding[]} findings @param {Pick<Overview, "kernels" | "timeline">} overview @param {boolean} namesKernels */
export function findingList(findings, { kernels, timeline }, namesKernels) {
  return html(
    "ol.findings",
    {},
    findings.map((finding) => {
      const kernel = kernels.find((row) => row.name === finding.kernel);
      const subject = namesKernels && kernel && [html("span.faint", {}, "in"), kernelLink(kernel)];
      return html(
        "li",
        {},
        stake(finding, timeline?.devices.length || 1),
        html(
          "div",
          {},
          html("h3", {}, finding.title, subject),
          html("p", {}, finding.fact, " ", html("span.faint", {}, finding.inference)),
          html("p.advice", {}, finding.advice),
        ),
        lead(finding, kernel),
      );
    }),
  );
}
