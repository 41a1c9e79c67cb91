// Builds elements. Children that are strings become text nodes, so nothing from a kernel is ever parsed as HTML.

const SVG = 'http://www.w3.org/2000/svg';

export function element(name, attributes, ...children) {
  return filled(document.createElement(name), attributes, children);
}

export function shape(name, attributes, ...children) {
  return filled(document.createElementNS(SVG, name), attributes, children);
}

export const div = (classes, ...children) => element('div', { class: prefixed(classes) }, ...children);
export const span = (classes, ...children) => element('span', { class: prefixed(classes) }, ...children);

/** `key` names the button across redraws, so that it keeps the keyboard's focus. */
export function button(classes, key, attributes, ...children) {
  return element('button', { type: 'button', class: prefixed(classes), 'data-key': key, ...attributes }, ...children);
}

/** Prose in which `backticks` mark code. */
export function sentence(text) {
  return text.split('`').map((part, index) => (index % 2 ? element('code', {}, part) : part));
}

export function prefixed(classes) {
  return classes.replace(/\S+/g, 'nbmem-$&');
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') node.addEventListener(name.slice('on'.length), value);
    else if (name === 'style') Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}
