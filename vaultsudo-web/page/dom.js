// The only way that elements are made. A string becomes a text node, and never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | string} [attributes] A string is the class.
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes | string} attributes
 * @param {...(Child | Child[])} children
 */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} element
 * @param {...(Child | Child[])} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes | string} attributes
 * @param {(Child | Child[])[]} children
 */
function dress(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value !== false && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  fill(element, ...children);
  return element;
}

/**
 * Calls `step` again and again while `life` lasts and the page is seen.
 * @param {number} ms
 * @param {AbortSignal} life
 * @param {() => unknown} step
 */
export function every(ms, life, step) {
  const timer = setInterval(() => document.hidden || step(), ms);
  life.addEventListener("abort", () => clearInterval(timer));
}

/**
 * Makes one call of `step` from all that come within `ms`.
 * @param {number} ms
 * @param {() => unknown} step
 */
export function gathered(ms, step) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      step();
    }, ms);
  };
}

/**
 * Single keys, unless a field or a dialog has the keyboard. Escape leaves a field.
 * @param {AbortSignal} life
 * @param {Record<string, (() => unknown) | undefined>} keys
 */
export function shortcuts(life, keys) {
  /** @param {KeyboardEvent} event */
  const press = (event) => {
    if (event.key === "Escape" && event.target instanceof HTMLInputElement) event.target.blur();
    const isTaken = document.querySelector("input:not([type=radio]):focus, textarea:focus, select:focus, dialog[open]");
    const step = Object.hasOwn(keys, event.key) && keys[event.key];
    if (!step || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    step();
  };
  document.addEventListener("keydown", press, { signal: life });
}
