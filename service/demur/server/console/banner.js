// The page's two messages. The server's trouble stays until it is over, whatever else is said.

import { byId, setText } from "./dom.js";

const said = { trouble: "", note: "" };

function show(change) {
  const { trouble, note } = Object.assign(said, change);
  setText(byId("notice"), `${trouble} ${note}`.trim());
  byId("banner").classList.toggle("trouble", Boolean(trouble));
  byId("reconnect").hidden = !trouble;
  byId("dismiss").hidden = Boolean(trouble) || !note;
}

/** Every reply calls this, and drawing a frame for each would slow a long list. */
export function showTrouble(trouble) {
  if (trouble !== said.trouble) show({ trouble });
}

export const showNote = (note) => show({ note });

byId("dismiss").onclick = () => showNote("");
