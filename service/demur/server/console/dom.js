// Building the page. Strings only ever become text nodes, so a name cannot turn into markup.

export const byId = (id) => document.getElementById(id);

/** `el("p.soft", "text")`, or `el("img", { src }, ...children)` with properties first. */
export function el(kind, ...children) {
  const [name, ...classes] = kind.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** An element that its style fills or marks at `share`, from 0 to 1. */
export function gauge(kind, share) {
  const element = el(kind);
  element.style.setProperty("--share", `${100 * Math.min(share, 1)}%`);
  return element;
}
