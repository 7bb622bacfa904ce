// Energy by phase and per token.

import { phaseColor } from "./colors.js";
import { UNKNOWN, counted, largest } from "./format.js";
import { table } from "./table.js";
import { term } from "./terms.js";
import { estimate, keyed, note, panel } from "./widgets.js";

/** @type {[number, string][]} */
const UNITS = [
  [1e6, "MJ"],
  [1e3, "kJ"],
  [1, "J"],
];

/** @param {Maybe<number>} amount */
export function joules(amount) {
  if (amount === null) return UNKNOWN;
  const [size, unit] = UNITS.find(([least]) => amount >= least) ?? [1e-3, "mJ"];
  return `${(amount / size).toFixed(2)} ${unit}`;
}

/** @param {Overview} overview */
export function energyPanel({ energy, processes }) {
  if (!energy) return null;
  const { gpus, idle, joules_per_token: perToken, joules_per_decode_token: perDecodeToken } = energy;
  const ranks = largest(processes.map((process) => process.world_size));
  const aside = `${joules(energy.joules)} on ${counted(gpus, "GPU")}${ranks > gpus ? `, of ${ranks} ranks` : ""}`;
  return panel(
    term("energy", "Energy"),
    { id: "energy", aside },
    table(
      [
        { title: "phase", cell: (row) => keyed(phaseColor(row.phase), row.phase) },
        { title: "energy", figure: true, cell: (row) => estimate(joules(row.joules), row.estimated) },
        { title: "power per GPU", figure: true, cell: (row) => estimate(`${row.watts.toFixed(0)} W`, row.estimated) },
        { title: "per step", figure: true, cell: (row) => estimate(joules(row.joules_per_step), row.estimated) },
        { title: "per token", figure: true, cell: (row) => estimate(joules(row.joules_per_token), row.estimated) },
      ],
      idle ? [...energy.phases, { ...idle, phase: "idle" }] : energy.phases,
    ),
    note(
      perToken !== null && `With idle time, a token costs ${joules(perToken)}`,
      perToken !== null && (perDecodeToken === null ? ". " : `, and a decode token ${joules(perDecodeToken)}. `),
      energy.per_token_missing && `The energy per token is not known: ${energy.per_token_missing}. `,
      "~ marks an estimate: the GPU updates its energy counter less often than once per step.",
    ),
  );
}
