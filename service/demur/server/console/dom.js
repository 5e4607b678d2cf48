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

/** Writing the same text again would make a screen reader repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** An element that its style fills or marks at `share`, from 0 to 1. */
export function gauge(kind, share) {
  const element = el(kind);
  element.style.setProperty("--share", `${100 * Math.min(share, 1)}%`);
  return element;
}
