// What the page says of a case. Nothing that the model thought shows on an audit case.

import { byId, el } from "../dom.js";
import { chance, shortReason } from "../words.js";

const GUESSES_SHOWN = 3;

export function showAbout({ audit, urgent, created, model, request_id, source }) {
  const kind = audit ? el("span.badge", "Audit") : el(urgent ? "span.badge.urgent" : "span.badge", urgent ? "Urgent" : "Referred");
  byId("kind").dataset.action = audit || urgent ? "" : "refer";
  const time = new Date(created).toLocaleString(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  byId("kind").replaceChildren(kind, el("span.soft", time));
  byId("origin").textContent = [model, source, `request ${request_id}`].filter(Boolean).join(" · ");
  byId("reveal").hidden = audit;
  const why = "Your label checks the model, so its guess is not shown.";
  byId("guess").replaceChildren(...(audit ? [el("p.soft", why)] : []));
}

export function showGuess({ audit, answer }) {
  if (audit) return;
  const likeliest = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  byId("guess").replaceChildren(
    ...likeliest.slice(0, GUESSES_SHOWN).map(([name, share]) => el("p.row", el("span", name), el("span", chance(share)))),
    el("p.soft", `Not certified. Referred as: ${answer.decision.reasons.map(shortReason).join(", ")}.`),
  );
  byId("reveal").hidden = true;
}
