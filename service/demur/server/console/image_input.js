// Where images come from: the file picker, a drop, a paste and the samples.

import { byId, el } from "./dom.js";

// As `demur predict` reads a folder: what systems leave behind, and notes that are kept beside images.
const LITTER = /^(\.|~\$)|:zone\.identifier$|^(__macosx|icon\r|(eh)?thumbs\.db|desktop\.ini|dicomdir|@eadir|\$recycle\.bin|system volume information|lost\+found|__pycache__)$/i;
const NOTE = /\.(txt|md|rst|log|[ct]sv|xlsx?|docx?|jsonl?|xml|xmp|aae|ya?ml|toml|ini|html|py|ipynb|sh|md5|sha256)$|(^|\/)(readme|licen[sc]e)(\.pdf)?$/i;

export const mayBeAnImage = ({ name }) => !LITTER.test(name.split("/").at(-1)) && !NOTE.test(name);

export function listenForFiles(receive) {
  const picker = byId("files");
  byId("choose").onclick = () => picker.click();
  picker.onchange = () => {
    receive([...picker.files]);
    picker.value = ""; // Or choosing the same file again would be no change.
  };
  document.addEventListener("paste", (event) => receive([...event.clipboardData.files]));

  const showDragging = (on) => document.body.classList.toggle("dragging", on);
  document.ondragleave = () => showDragging(false);
  document.ondragover = (event) => {
    event.preventDefault();
    showDragging(true);
  };
  document.ondrop = async (event) => {
    event.preventDefault();
    showDragging(false);
    const found = [...event.dataTransfer.items].map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesIn(entry) : (item.getAsFile() ?? []);
    });
    receive((await Promise.all(found)).flat());
  };
}

/** The files under a folder, without its litter, each named by its path. */
async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [new File([file], entry.fullPath.slice(1))];
  }
  const reader = entry.createReader();
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  const entries = [];
  for (let some; (some = await next()).length; ) entries.push(...some);
  return (await Promise.all(entries.filter(({ name }) => !LITTER.test(name)).map(filesIn))).flat();
}

export function showSamples(items, { onOne, onAll }) {
  const buttons = items.map((item) => {
    const { name } = item;
    const picture = el("img", { src: item.url, alt: `Sample ${name}` });
    return el("button", { title: name, onclick: () => onOne(item) }, picture);
  });
  byId("samples").replaceChildren(...buttons, el("button", { onclick: onAll }, "Try all"));
  byId("samples").hidden = !items.length;
}

export function markSample(index) {
  [...byId("samples").children].forEach((button, each) => (button.ariaCurrent = each === index));
}
