// The picture: fitted at first, zoomed by keys or the wheel, and moved by dragging.

import { byId, el } from "../dom.js";
import { count } from "../words.js";

const MOST_PIXELS_A_PIXEL = 40;
const viewer = byId("viewer");
let picture = null;
let [zoom, wholeWidth] = [1, 1];

export function showText(text) {
  if (picture) URL.revokeObjectURL(picture.src);
  picture = null;
  viewer.replaceChildren(el("p", text));
  byId("zoom").value = "";
  offerOriginal("");
}

/** An empty reason withdraws the offer. */
export function offerOriginal(why) {
  byId("why-original").textContent = why;
  byId("original").hidden = !why;
}

export async function showPicture({ png, whole, isEnhanced }) {
  const loaded = el("img", { src: URL.createObjectURL(png), alt: "The case's picture", draggable: false });
  await loaded.decode();
  showText("");
  const shown = [loaded.naturalWidth, loaded.naturalHeight];
  whole ??= shown;
  [picture, zoom, wholeWidth] = [loaded, 1, whole[0]];
  const size = (sides) => sides.map(count).join(" × ");
  const isShrunk = whole.some((side, index) => side > shown[index]);
  const changes = [
    isEnhanced && "The model now refuses this file. Its contrast may have been raised, so that you can see it.",
    isShrunk && `Shrunk from ${size(whole)} to ${size(shown)} pixels, so fine detail is lost.`,
  ];
  offerOriginal(changes.filter(Boolean).join(" "));
  viewer.replaceChildren(picture);
  zoomBy(1);
}

/** The point of the picture that is at `x`, `y` of the window stays there. */
export function zoomBy(factor, x, y) {
  if (!picture) return;
  const [frame, before] = [viewer, picture].map((each) => each.getBoundingClientRect());
  x ??= frame.x + frame.width / 2;
  y ??= frame.y + frame.height / 2;
  const fit = Math.min(frame.width / picture.naturalWidth, frame.height / picture.naturalHeight);
  zoom = Math.max(Math.min(1, 1 / fit), Math.min(zoom * factor, Math.max(1, MOST_PIXELS_A_PIXEL / fit)));
  picture.style.width = `${Math.floor(picture.naturalWidth * fit * zoom)}px`;
  picture.style.height = `${Math.floor(picture.naturalHeight * fit * zoom)}px`;
  picture.classList.toggle("magnified", zoom > 1 && fit * zoom > 8);
  byId("zoom").value = `${Math.round((100 * fit * zoom * picture.naturalWidth) / wholeWidth)}%`;
  const after = picture.getBoundingClientRect();
  viewer.scrollBy(
    after.x + ((x - before.x) / before.width) * after.width - x,
    after.y + ((y - before.y) / before.height) * after.height - y,
  );
}

viewer.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 400), event.clientX, event.clientY);
});
viewer.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") viewer.scrollBy(-event.movementX, -event.movementY);
};
window.addEventListener("resize", () => zoomBy(1));
