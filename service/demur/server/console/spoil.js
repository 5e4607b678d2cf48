// Blur, darkness and noise, by hand: not every browser has canvas filters.

import { el } from "./dom.js";

const LARGEST_SIDE = 384;

/**
 * A spoilt copy of `image`, as a canvas. Strengths run from 0 to 1.
 * It is made at the model's input size, where scaling can no longer average the noise away.
 */
export function spoilt(image, { blur, darkness, noise }, { size, fit }) {
  const canvas = el("canvas", { width: Math.min(size, LARGEST_SIDE), role: "img" });
  const side = (canvas.height = canvas.width);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white"; // As on the server, under a transparent picture.
  context.fillRect(0, 0, side, side);
  context.imageSmoothingQuality = "high";
  const { naturalWidth: width, naturalHeight: height } = image;
  const square = Math.min(width, height);
  const [across, down] = fit === "crop" ? [square, square] : [width, height];
  context.drawImage(image, (width - across) / 2, (height - down) / 2, across, down, 0, 0, side, side);

  const picture = context.getImageData(0, 0, side, side);
  let values = picture.data;
  if (blur) {
    const weights = gaussian(0.07 * blur * side);
    values = blurRowsAndTurn(blurRowsAndTurn(values, side, weights), side, weights);
  }
  const random = seededNoise();
  for (let at = 0; at < values.length; at += 4) {
    const grain = 50 * noise * random();
    for (let channel = at; channel < at + 3; channel++) {
      picture.data[channel] = values[channel] * (1 - 0.9 * darkness) + grain;
    }
  }
  context.putImageData(picture, 0, 0);
  return canvas;
}

function gaussian(sigma) {
  const reach = Math.ceil(2.5 * sigma);
  const bell = Array.from({ length: 2 * reach + 1 }, (_, i) => Math.exp(-(((i - reach) / sigma) ** 2) / 2));
  const total = bell.reduce((sum, weight) => sum + weight);
  return bell.map((weight) => weight / total);
}

/** Rows come out as columns, so twice is a whole blur. */
function blurRowsAndTurn(values, side, weights) {
  const turned = new Float32Array(values.length);
  const reach = weights.length >> 1;
  for (let y = 0; y < side; y++) {
    for (let x = 0; x < side; x++) {
      const to = 4 * (x * side + y);
      for (let tap = 0; tap < weights.length; tap++) {
        const from = 4 * (y * side + Math.min(Math.max(x + tap - reach, 0), side - 1));
        for (let channel = 0; channel < 3; channel++) {
          turned[to + channel] += weights[tap] * values[from + channel];
        }
      }
    }
  }
  return turned;
}

/** Roughly standard normal, and the same each time, so that one setting gives one answer. */
function seededNoise() {
  let state = 1;
  const uniform = () => (state = (state * 48271) % 2147483647) / 2147483647;
  return () => 2 * (uniform() + uniform() + uniform() - 1.5);
}
