// Changes the page in place, so that focus and selection stay. Text from the node only ever goes into `textContent`.

/**
 * @param {string} selector
 * @param {ParentNode} root
 */
export function find(selector, root = document) {
  const found = root.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** A new copy of a template's one element. @param {string} selector */
export function fromTemplate(selector) {
  return document.importNode(find("*", /** @type {HTMLTemplateElement} */ (find(selector)).content), true);
}

/**
 * Leaves the same text alone, so that it stays selected and is not read out again.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * As `write`, and hides the element while it has no text.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function show(element, text) {
  write(element, text);
  element.hidden = !text;
}

/**
 * A list whose entries never move once they are shown: moving an element takes its focus, and moves it under the pointer.
 * @template {{element: HTMLElement}} View
 */
export class List {
  /** @type {Map<string, View>} */
  views = new Map();
  #parent;
  #create;

  /**
   * @param {HTMLElement} parent
   * @param {(key: string) => View} create
   */
  constructor(parent, create) {
    this.#parent = parent;
    this.#create = create;
  }

  /**
   * Shows these items and no others. A new one goes after the item before it.
   * @template Item
   * @param {Item[]} items
   * @param {(item: Item) => string} keyOf
   * @param {(view: View, item: Item) => void} update
   */
  show(items, keyOf, update) {
    const keys = new Set(items.map(keyOf));
    for (const [key, view] of this.views) {
      if (!keys.has(key) && this.views.delete(key)) view.element.remove();
    }
    /** @type {HTMLElement | undefined} */
    let previous;
    for (const item of items) {
      const view = this.views.get(keyOf(item)) ?? this.#create(keyOf(item));
      this.views.set(keyOf(item), view);
      if (!view.element.parentNode) this.#parent.insertBefore(view.element, previous ? previous.nextSibling : this.#parent.firstChild);
      update(view, item);
      previous = view.element;
    }
  }
}

/**
 * Makes changes, and scrolls so that what the user is pointing at, has selected or has focused stays where it is.
 * @param {HTMLElement} list
 * @param {() => void} change
 */
export function steadily(list, change) {
  const selection = getSelection();
  const selected = selection?.isCollapsed ? null : selection?.anchorNode?.parentElement;
  const anchor = [[...list.querySelectorAll(":hover")].at(-1), selected, document.activeElement].find((it) => list.contains(it ?? null));
  const before = anchor?.getBoundingClientRect().top ?? 0;
  change();
  if (!anchor?.checkVisibility()) return;
  const top = scrollY + anchor.getBoundingClientRect().top - before;
  if (Math.abs(top - scrollY) < 1) return;
  // A page that is shorter than the window could not scroll.
  document.body.style.minHeight = `${top + innerHeight}px`;
  scrollTo(scrollX, top);
}
