// One kernel in full.

import { parameter, to } from "./address.js";
import { get } from "./api.js";
import { callSitesPanel } from "./call-sites.js";
import { codePanel } from "./code.js";
import { phaseColor } from "./colors.js";
import { html } from "./dom.js";
import { findingList } from "./findings.js";
import { UNKNOWN, bytes, count, counted, duration, metric, percent, words } from "./format.js";
import { reasonsOf, warpStates } from "./stalls.js";
import { table } from "./table.js";
import { term } from "./terms.js";
import { classKey, empty, estimate, facts, keyed, leading, legend, note, panel, shareRange, tiles } from "./widgets.js";

const LEADING_ROWS = 8;

export async function kernelView() {
  const [answer, overview] = await Promise.all([get("kernel", { name: parameter("name") }), get("overview")]);
  const { kernel, findings } = answer;
  const reasons = reasonsOf(kernel.stall_families, answer.stall_words);
  const times = kernel.time_ns;
  const distinction = overview.kernels.find(({ name }) => name === kernel.name)?.distinction;
  return [
    html(
      "div.title",
      {},
      html(
        "h1",
        {},
        html("a.quiet.faint", { href: to("kernels") }, "Kernels / "),
        kernel.label,
        distinction && html("span.faint", {}, ` ‹${distinction}›`),
      ),
      legend([classKey(kernel.class), kernel.library && html("span", {}, kernel.library)]),
      kernel.demangled !== kernel.label && html("code.signature", { tabindex: 0 }, kernel.demangled),
    ),
    tiles([
      [
        term("share", "Share"),
        estimate(percent(kernel.share), kernel.time_estimated),
        overview.totals.shares_are_of_samples ? "of samples" : "of kernel time",
      ],
      [
        term("kernel time", "Time"),
        estimate(duration(kernel.own_time_ns), kernel.time_estimated),
        counted(kernel.launches, "launch", "launches"),
      ],
      [
        term("p50", "Median launch"),
        estimate(duration(times?.p50), kernel.time_estimated),
        times ? `p99 ${duration(times.p99)}, longest ${duration(times.max)}` : "not timed",
      ],
      [
        term("bound", "Bound by"),
        estimate(kernel.roofline?.bound ?? UNKNOWN),
        kernel.roofline?.achieved?.roof_share && [
          shareRange(kernel.roofline.achieved.roof_share),
          " ",
          term("of peak"),
        ],
      ],
      [term("occupancy", "Occupancy"), percent(kernel.occupancy?.theoretical), kernel.occupancy && "theoretical"],
    ]),
    findings.length > 0 && panel(term("finding", "Findings"), {}, findingList(findings, overview, false)),
    codePanel(answer, reasons, overview),
    callSitesPanel(kernel.call_sites),
    panel(term("warp states", "Warp states"), { columns: 4 }, warpStates(kernel, reasons, overview)),
    panel(term("roofline", "Roofline"), { columns: 4 }, roofline(kernel)),
    panel(term("occupancy", "Occupancy"), { columns: 4 }, occupancy(kernel.occupancy)),
    variants(kernel),
  ];
}

/** @param {Kernel} kernel */
function roofline({ roofline: found, roofline_missing }) {
  if (!found) return empty(`No roofline: ${roofline_missing ?? "nothing was sampled"}`);
  const amount = (
    /** @type {Maybe<number>} */ value,
    /** @type {Maybe<Pair>} */ range,
    /** @type {import("./format.js").Spell} */ spell,
  ) => [
    estimate(spell(value)),
    range && range[0] < range[1] && html("span.faint", {}, ` ${spell(range[0])} to ${spell(range[1])}`),
  ];
  return [
    facts([
      [term("FLOP"), amount(found.flops, found.flops_range, metric(""))],
      [term("requested"), amount(found.bytes, found.bytes_range, bytes)],
      [term("intensity"), estimate(count(found.intensity))],
      [term("of peak arithmetic"), shareRange(found.achieved?.compute_roof_share)],
      [term("of peak bandwidth"), shareRange(found.achieved?.memory_roof_share)],
    ]),
    note(found.bound_reason),
  ];
}

/** @param {Maybe<Occupancy>} found */
function occupancy(found) {
  if (!found)
    return empty(
      "It needs the launch's shape, the kernel's registers and the GPU's limits, and one of them was not recorded",
    );
  return facts([
    [term("occupancy", "theoretical"), percent(found.theoretical)],
    [
      term("limited by"),
      found.theoretical >= 1
        ? "nothing"
        : ["warps", "blocks"].includes(found.limited_by)
          ? "block size"
          : words(found.limited_by),
    ],
    [term("blocks per SM"), count(found.blocks_per_sm)],
    [term("waves"), about(found) + count(found.waves)],
    [term("SMs used"), about(found) + percent(found.sm_share)],
    [term("reachable"), about(found) + percent(found.reachable)],
  ]);
}

/** @param {Maybe<{ grid_estimated: boolean }>} row */
const about = (row) => (row?.grid_estimated ? "~" : "");

/** @param {Maybe<number[]>} sizes */
const shape = (sizes) =>
  sizes?.slice(0, Math.max(1, sizes.findLastIndex((size) => size !== 1) + 1)).join(" × ") ?? UNKNOWN;

/** @param {Variant} variant */
function sharedMemory({ static_shared_bytes: fixed, dynamic_shared_bytes: dynamic, registers_per_thread: registers }) {
  // Beside the registers, torch.profiler records one sum of both kinds, which the report holds as the dynamic part.
  if (dynamic !== null && (fixed !== null || registers !== null)) return bytes((fixed ?? 0) + dynamic);
  return dynamic ? `at least ${bytes(dynamic)}` : UNKNOWN;
}

/** @param {Kernel} kernel */
function variants({ variants: all, phases }) {
  const [rows, aside] = leading("variants", all, LEADING_ROWS);
  return panel(
    term("variant", "Variants"),
    { aside },
    !all.length
      ? empty("No launch of it was recorded")
      : table(
          [
            { title: "grid", cell: (row) => about(row) + shape(row.grid) },
            { title: "block", cell: (row) => shape(row.block) },
            {
              title: "tokens",
              figure: true,
              cell: (row) => (row.tokens ? [...new Set(row.tokens)].join("–") : UNKNOWN),
            },
            { title: "registers", figure: true, cell: (row) => count(row.registers_per_thread) },
            { title: "shared memory", figure: true, cell: sharedMemory },
            { title: "occupancy", figure: true, cell: (row) => percent(row.occupancy?.theoretical) },
            { title: "waves", figure: true, cell: (row) => about(row.occupancy) + count(row.occupancy?.waves) },
            { title: "launches", figure: true, cell: (row) => count(row.launches) },
            { title: "p50", figure: true, cell: (row) => estimate(duration(row.time_ns?.p50), row.time_estimated) },
            { title: "time", figure: true, cell: (row) => estimate(duration(row.own_time_ns), row.time_estimated) },
          ],
          rows,
        ),
    phases.length > 0 &&
      legend([
        term("phase", "By phase:"),
        phases.map(({ phase, launches, own_time_ns, time_estimated }) =>
          keyed(phaseColor(phase), [
            phase,
            html("b", {}, estimate(duration(own_time_ns), time_estimated)),
            `in ${counted(launches, "launch", "launches")}`,
          ]),
        ),
      ]),
  );
}
