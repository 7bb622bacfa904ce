// The reader's place on the page: the focus, the scrolling and what is open. It lasts through a redraw, and comes back
// with the browser's Back and Forward.

import { byId } from "./dom.js";

/** @typedef {{tag: string, names: (string | null)[], index: number, isInView: boolean}} FocusMark */
/** @typedef {{x: number, y: number, boxes: number[][], open: number[], focus: Maybe<FocusMark>}} Place */

const FOCUSABLE = "a[href], button:enabled, input:enabled, select:enabled, summary, [tabindex]";
const STORAGE_KEY = "pping-places";
const MOST_PLACES = 100;
const main = byId("main");

/** By the key of a history entry. @type {Map<number, Place>} */
const places = new Map();
/** The key of the entry whose view is on the page. */
let shownKey = 0;

/** @param {ParentNode} root */
const focusable = (root) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(FOCUSABLE)]);

/** What tells an element from others, the surest first. @param {Element} element */
const namesOf = (element) => [
  ...["id", "data-key", "name", "href", "aria-label"].map((name) => element.getAttribute(name)),
  element.textContent?.slice(0, 200) || null,
];

/** @returns {Maybe<FocusMark>} */
function markFocus() {
  const element = /** @type {HTMLElement} */ (document.activeElement);
  if (!element || element === document.body) return null;
  const isInView = main.contains(element);
  const index = focusable(isInView ? main : document).indexOf(element);
  return { tag: element.tagName, names: namesOf(element), index, isInView };
}

/** The element that is most like the marked one, and of equals the nearest. @param {FocusMark} mark */
function findMarked({ tag, names, index, isInView }) {
  const likeness = (/** @type {Element} */ element) =>
    element.tagName !== tag
      ? 0
      : namesOf(element).reduce((score, name, at) => 2 * score + Number(name !== null && name === names[at]), 0);
  const ranked = focusable(isInView ? main : document)
    .map((element, at) => ({ element, score: likeness(element), distance: Math.abs(at - index) }))
    .sort((one, other) => other.score - one.score || one.distance - other.distance);
  return ranked.find(({ element }) => element.checkVisibility?.() ?? true);
}

/**
 * Redraws, and leaves the focus on the same control, on the one that took its place, or else on the view.
 * @param {() => void} redraw @param {boolean} [isOtherView] Nothing in the view will be like what it holds now.
 */
export function keepingFocus(redraw, isOtherView = false) {
  const [mark, focused] = [markFocus(), /** @type {HTMLElement} */ (document.activeElement)];
  redraw();
  if (!mark || focused === main) return;
  const isStillFocused = document.activeElement === focused && focused.matches(FOCUSABLE);
  if (isStillFocused && String(namesOf(focused)) === String(mark.names)) return;
  const section = mark.names[0] && document.getElementById(mark.names[0]);
  if (section) return focusSection(section);
  const found = isOtherView && mark.isInView ? null : findMarked(mark);
  // Elements are reused, so the focused one may now stand for another row, or be the same control with new words.
  const target = found?.score ? found.element : isStillFocused ? focused : (found?.element ?? main);
  target.focus({ preventScroll: true });
}

/** Tab then goes on from there. @param {HTMLElement} section */
export function focusSection(section) {
  if (section.contains(document.activeElement) && section !== document.activeElement) return;
  if (!section.matches(FOCUSABLE)) section.tabIndex = -1;
  section.focus({ preventScroll: true });
}

/** Makes the fields say what the address says. @param {boolean} alsoFocused Otherwise the reader may be typing there. */
export function resetFields(alsoFocused) {
  for (const field of /** @type {NodeListOf<HTMLInputElement>} */ (
    document.querySelectorAll(":is(input, select)[data-value]")
  )) {
    if (alsoFocused || field !== document.activeElement) field.value = field.dataset.value ?? "";
  }
}

/** Call it before the view is replaced. */
export function rememberPlace() {
  if (!shownKey) return;
  const all = [...main.querySelectorAll("*")];
  const boxes = all.flatMap(({ scrollLeft: x, scrollTop: y }, index) => (x || y ? [[index, x, y]] : []));
  const open = [...main.querySelectorAll("details")].flatMap((details, index) => (details.open ? [index] : []));
  places.delete(shownKey);
  places.set(shownKey, { x: scrollX, y: scrollY, boxes, open, focus: markFocus() });
  if (places.size > MOST_PLACES) places.delete([...places.keys()][0]);
  shownKey = 0;
}

/** Where the reader left the present history entry. Nothing if it is a new one. */
export const earlierPlace = () => places.get(history.state?.key);

/** Call it once the view of the present history entry is on the page. */
export function restorePlace() {
  const place = earlierPlace();
  shownKey = history.state?.key ?? 1 + Math.random();
  // Browsers limit how often the history may change. Without a key, this entry is only not restored.
  try {
    history.replaceState({ key: shownKey }, "");
  } catch {}
  if (!place) return false;
  main.querySelectorAll("details").forEach((details, index) => (details.open = place.open.includes(index)));
  const all = main.querySelectorAll("*");
  place.boxes.forEach(([index, x, y]) => all[index]?.scrollTo(x, y));
  const found = place.focus?.isInView ? findMarked(place.focus) : null;
  if (found?.score) found.element.focus({ preventScroll: true });
  scrollTo(place.x, place.y);
  return true;
}

/** Places also last through a reload, if the browser allows storage. */
export function watchPlaces() {
  history.scrollRestoration = "manual";
  try {
    for (const [key, place] of JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]")) places.set(key, place);
  } catch {}
  addEventListener("pagehide", () => {
    const key = shownKey;
    rememberPlace();
    shownKey = key;
    try {
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...places]));
    } catch {}
  });
}
