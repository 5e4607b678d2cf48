// Blur, darkness and noise, by hand: not every browser has canvas filters.

import { el } from "./dom.js";

const LARGEST_SIDE = 384;

/**
 * A spoilt copy of `image`, as a canvas. Strengths run from 0 to 1.
 * It is made at the model's input size, where scaling can no longer average the noise away.
 */
export function spoilt(image, { blur, darkness, noise }, { size, width: inputWidth, fit, scaling }) {
  const input = scaling ? [scaling.width, scaling.height] : [inputWidth ?? size, size]; // The server cuts the margin.
  const shrink = Math.min(1, LARGEST_SIDE / Math.max(...input));
  const [columns, rows] = input.map((side) => Math.ceil(side * shrink));
  const canvas = el("canvas", { width: columns, height: rows, role: "img" });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white"; // As on the server, under a transparent picture.
  context.fillRect(0, 0, columns, rows);
  context.imageSmoothingQuality = "high";
  const { naturalWidth: width, naturalHeight: height } = image;
  const scale = Math.min(width / columns, height / rows);
  const [across, down] = fit === "crop" ? [columns * scale, rows * scale] : [width, height];
  context.drawImage(image, (width - across) / 2, (height - down) / 2, across, down, 0, 0, columns, rows);

  const picture = context.getImageData(0, 0, columns, rows);
  let values = picture.data;
  if (blur) {
    const weights = gaussian(0.07 * blur * Math.min(columns, rows));
    values = blurRowsAndTurn(blurRowsAndTurn(values, columns, rows, weights), rows, columns, weights);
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
function blurRowsAndTurn(values, columns, rows, weights) {
  const turned = new Float32Array(values.length);
  const reach = weights.length >> 1;
  for (let y = 0; y < rows; y++) {
    for (let x = 0; x < columns; x++) {
      const to = 4 * (x * rows + y);
      for (let tap = 0; tap < weights.length; tap++) {
        const from = 4 * (y * columns + Math.min(Math.max(x + tap - reach, 0), columns - 1));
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
