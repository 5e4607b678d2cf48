// The picture on show, with the sliders that spoil it.

import { byId, el } from "./dom.js";
import { spoilt } from "./spoil.js";

const COARSE_BELOW = 100;
const form = byId("spoil");
const sliders = [...form.querySelectorAll("input")];
let original;

/** `onChange` gets the promise of the spoilt picture's PNG, or null if the picture is untouched. */
export function listenToSliders(preprocessing, onChange) {
  form.oninput = () => onChange(applySliders(preprocessing()));
  form.onreset = () => {
    restore();
    onChange(null);
  };
}

export async function showPicture({ url }) {
  const image = (original = el("img", { src: url, alt: "" }));
  restore();
  form.firstElementChild.disabled = false;
  // The server reads formats that a browser cannot, such as DICOM and TIFF.
  await image.decode().catch(() => {});
  if (image !== original) return;
  image.classList.toggle("coarse", image.naturalWidth < COARSE_BELOW);
  if (!image.naturalWidth) byId("picture").replaceChildren("No preview in this browser");
  form.firstElementChild.disabled = !image.naturalWidth;
  // A slider that moved before there were pixels has not been applied.
  if (image.naturalWidth && sliders.some((each) => each.valueAsNumber)) form.oninput();
}

function applySliders(preprocessing) {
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
