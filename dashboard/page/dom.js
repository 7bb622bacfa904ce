// Builds elements, and brings the page up to date with them. Text only ever becomes text nodes and attribute values.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

const HANDLERS = /** @type {const} */ (["onclick", "oninput", "onchange", "onsubmit", "onkeydown"]);

/** @template {HTMLElement | SVGElement} T @param {T} node @param {Attributes} attributes @param {Child} children */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (typeof value === "function") Object.assign(node, { [name]: value });
    // The content security policy forbids the attribute, but not the object model.
    else if (name === "style") node.style.cssText = String(value);
    else node.setAttribute(name === "tip" ? "data-tip" : name, value === true ? "" : String(value));
  }
  append(node, children);
  return node;
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((each) => append(parent, each));
  else if (child || child === 0) parent.append(child instanceof Node ? child : String(child));
}

/**
 * An element from `tag.class.class`. The attribute `tip` is its tooltip.
 * @param {string} selector @param {Attributes} [attributes] @param {Child[]} children @returns {HTMLElement}
 */
export function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = fill(document.createElement(tag), attributes, children);
  node.classList.add(...classes);
  return node;
}

/** @param {string} tag @param {Attributes} [attributes] @param {Child[]} children @returns {SVGElement} */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives `parent` these children, reusing those that it has, so that focus, scrolling and open stacks stay.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, ...children) {
  updateChildren(parent, html("div", {}, children));
}

/** @param {Element} parent @param {Element} model */
function updateChildren(parent, model) {
  const [present, wanted] = [[...parent.childNodes], [...model.childNodes]];
  wanted.forEach((fresh, index) => {
    const old = present[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Text) old.data === fresh.nodeValue || (old.nodeValue = fresh.nodeValue);
    else updateElement(/** @type {HTMLElement} */ (old), /** @type {HTMLElement} */ (fresh));
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

/** @param {HTMLElement} old @param {HTMLElement} fresh */
function updateElement(old, fresh) {
  const isField = fresh instanceof HTMLInputElement || fresh instanceof HTMLSelectElement;
  // A field keeps what was typed into it until the address says something new.
  const isReset = isField && old.dataset.value !== fresh.dataset.value;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-describedby" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  HANDLERS.forEach((name) => old[name] === fresh[name] || Object.assign(old, { [name]: fresh[name] }));
  updateChildren(old, fresh);
  const isTyping = old instanceof HTMLInputElement && old === document.activeElement;
  if (isReset && !isTyping) Object.assign(old, { value: fresh.dataset.value });
}
