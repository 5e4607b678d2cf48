// The picture on show, with the sliders that spoil it.

import { byId, el } from "./dom.js";
import { spoilt } from "./spoil.js";

const COARSE_BELOW = 100;
const form = byId("spoil");
const sliders = [...form.querySelectorAll("input")];
let original;

export function listenToSliders(onChange) {
  form.oninput = onChange;
  form.onreset = () => {
    restore();
    onChange();
  };
}

export async function showPicture({ file, url }) {
  const image = (original = el("img", { src: url, alt: "" }));
  restore();
  byId("file-name").textContent = byId("file-name").title = file.name;
  form.firstElementChild.disabled = false;
  // The server reads formats that a browser cannot, such as DICOM and TIFF.
  await image.decode().catch(() => {});
  if (image !== original) return;
  image.classList.toggle("coarse", image.naturalWidth < COARSE_BELOW);
  if (!image.naturalWidth) byId("picture").replaceChildren("No preview in this browser");
  form.firstElementChild.disabled = !image.naturalWidth;
}

/** Show the picture as the sliders have it. Resolves to its PNG, or to null if it is untouched. */
export async function applySliders(preprocessing) {
  const strengths = Object.fromEntries(sliders.map((each) => [each.name, each.valueAsNumber]));
  if (!original.naturalWidth) return null;
  if (!Object.values(strengths).some(Boolean)) {
    restore();
    return null;
  }
  const canvas = spoilt(original, strengths, preprocessing);
  canvas.ariaLabel = "The spoilt picture";
  canvas.classList.toggle("coarse", canvas.width < COARSE_BELOW);
  byId("picture").replaceChildren(canvas);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

function restore() {
  for (const slider of sliders) slider.value = 0;
  byId("picture").replaceChildren(original);
}
