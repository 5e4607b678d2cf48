// What the page says of a case. The model's guess never shows on an audit case.

import { byId, el } from "../dom.js";
import { chance, shortReason } from "../words.js";

const GUESSES_SHOWN = 3;

export const when = (time) => new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function showAbout({ audit, urgent, created, model, request_id, source, label }) {
  const kind = urgent ? el("span.badge.urgent", "Urgent") : el("span.badge", audit ? "Audit" : "Referred");
  byId("kind").dataset.action = audit || urgent ? "" : "refer";
  byId("kind").replaceChildren(kind, el("span.soft", when(created)));
  byId("question").textContent = label ? "Change your label, or keep it" : "What is it?";
  byId("skip").lastChild.textContent = label ? "Keep" : "Skip";
  byId("origin").title = byId("origin").textContent = [model, source, `request ${request_id}`].filter(Boolean).join(" · ");
  byId("reveal").hidden = audit;
  byId("explain").hidden = true;
  const why = "Your label checks the model, so its guess is not shown.";
  byId("guess").replaceChildren(...(audit ? [el("p.soft", why)] : []));
}

export function showGuess({ audit, answer, classes }) {
  if (audit) return;
  const likeliest = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  const call = answer.triage?.call;
  const reasons = [...answer.decision.reasons.map(shortReason), ...(call && call !== "clear" ? [`triage says ${call}`] : [])];
  const standing = answer.decision.action === "accept" ? ["The model accepted it as ", el("bdi", answer.label), "."] : "The model did not accept its guess.";
  byId("guess").replaceChildren(
    ...likeliest.slice(0, GUESSES_SHOWN).map(([name, share]) => el("p.row", el("bdi", name), el("span", chance(share)))),
    ...(answer.grade ? [el("p.soft", `Its mean grade is nearest to ${classes[Math.round(answer.grade.mean)]}.`)] : []),
    el("p.soft", standing, reasons.length > 0 && ` Why it came to you: ${reasons.join(", ")}.`),
    ...(answer.why ?? []).map((each) => el("p.soft", each)),
  );
  byId("reveal").hidden = true;
  byId("explain").hidden = false; // The maps name the guess, so they come after it.
}
