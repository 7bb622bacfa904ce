// Tables. Their order and page are in the address.

import { here, numberParameter, parameter } from "./address.js";
import { html } from "./dom.js";
import { count } from "./format.js";
import { explained, meaning } from "./terms.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title Explained if it is a term.
 * @property {(row: Row) => Child} cell
 * @property {boolean} [figure] Aligned to the right, and sorted from the largest.
 * @property {boolean} [grows] Takes the width that the other columns leave, and is cut to it.
 * @property {string} [key] Its name in the address; else the title.
 * @property {(row: Row) => number | string | null | undefined} [order] Makes it sortable.
 */

export const PAGE_ROWS = 100;

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(column: Column<Row>) => HTMLElement} [head]
 */
export function table(columns, rows, head = plainHead) {
  const line = (/** @type {Row} */ row) =>
    html(
      "tr",
      {},
      columns.map((column) =>
        html(column.figure ? "td.figure" : column.grows ? "td.grows" : "td", {}, column.cell(row)),
      ),
    );
  const parts = [html("thead", {}, html("tr", {}, columns.map(head))), html("tbody", {}, rows.map(line))];
  const growing = columns.filter((column) => column.grows).length;
  return html("div.scrolls", {}, html("table.rows", { style: growing > 1 && `--growing: ${growing}` }, parts));
}

/** @param {{title: string, figure?: boolean}} column */
const plainHead = ({ title, figure }) =>
  html(figure ? "th.figure" : "th", { scope: "col" }, explained(title, meaning(title)));

/** @param {string} usualKey */
export const sorting = (usualKey) => ({
  key: parameter("sort") || usualKey,
  isAscending: parameter("order") === "asc",
});

export const firstRow = () => PAGE_ROWS * Math.max(0, Math.floor(numberParameter("page") ?? 1) - 1);

/**
 * @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {string} usualKey
 * @param {number} [total] Given if `rows` is one page of so many.
 */
export function sortedTable(columns, rows, usualKey, total) {
  const { key, isAscending } = sorting(usualKey);
  const keyOf = (/** @type {Column<Row>} */ column) => column.key ?? column.title;
  const order = columns.find((column) => keyOf(column) === key)?.order ?? (() => null);
  const sorted = rows.toSorted((one, other) => {
    const [first, second] = [order(one) ?? null, order(other) ?? null];
    // What is unknown comes last in either order.
    if (first === null || second === null) return Number(first === null) - Number(second === null);
    const difference = typeof first === "string" ? first.localeCompare(String(second)) : first - Number(second);
    return isAscending ? difference : -difference;
  });
  const head = (/** @type {Column<Row>} */ column) => {
    if (!column.order) return plainHead(column);
    const isSorted = keyOf(column) === key;
    const nextOrder = (isSorted ? !isAscending : !column.figure) ? "asc" : "desc";
    const link = { href: here({ sort: keyOf(column), order: nextOrder, page: null }), tip: meaning(column.title) };
    const state = { scope: "col", "aria-sort": isSorted && (isAscending ? "ascending" : "descending") };
    return html(column.figure ? "th.figure" : "th", state, html(link.tip ? "a.term" : "a", link, column.title));
  };
  const page = total === undefined ? sorted.slice(firstRow(), firstRow() + PAGE_ROWS) : sorted;
  return [table(columns, page, head), pager(total ?? rows.length)];
}

/** @param {number} total */
function pager(total) {
  const [first, page] = [firstRow(), firstRow() / PAGE_ROWS + 1];
  if (total <= PAGE_ROWS && !first) return null;
  return html(
    "p.pager",
    {},
    html("a", { href: page > 1 && here({ page: page - 1 }) }, "Previous"),
    `${count(Math.min(total, first + 1))} to ${count(Math.min(total, first + PAGE_ROWS))} of ${count(total)}`,
    html("a", { href: first + PAGE_ROWS < total && here({ page: page + 1 }) }, "Next"),
  );
}
