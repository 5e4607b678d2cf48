// Where images come from: the file picker, a drop, a paste and the samples.

import { byId, el } from "./dom.js";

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

/** Every file under a folder that is not hidden, named by its path. */
async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [new File([file], entry.fullPath.slice(1))];
  }
  const reader = entry.createReader();
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  const entries = [];
  for (let some; (some = await next()).length; ) entries.push(...some);
  return (await Promise.all(entries.map(filesIn))).flat();
}

export function showSamples(items, { onOne, onAll }) {
  const buttons = items.map((item) => {
    const { name } = item.file;
    const picture = el("img", { src: item.url, alt: `Sample ${name}` });
    return el("button", { title: name, onclick: () => onOne(item) }, picture);
  });
  byId("samples").replaceChildren(...buttons, el("button", { onclick: onAll }, "Try all"));
  byId("samples").hidden = !items.length;
}

export function markSample(index) {
  [...byId("samples").children].forEach((button, each) => (button.ariaCurrent = each === index));
}
