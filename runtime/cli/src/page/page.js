"use strict";

const parts = [...document.querySelectorAll("[data-nodes]")];
const numbers = (part, kind) => (part.dataset[kind] || "").split(" ").filter(Boolean);
const shares = (part, kind, chosen) => numbers(part, kind).some((number) => chosen.includes(number));

// A node lights its lines and its code. A line lights its nodes and the code made from it. Code lights its line and node.
function choose(origin, isInView = true) {
  const [nodes, lines] = ["nodes", "lines"].map((kind) => (origin ? numbers(origin, kind) : []));
  const home = origin?.closest("section");
  const isChosen = (part) => {
    const pane = part.closest("section").id;
    if (part === origin) return true;
    if (pane === "source") return shares(part, "lines", lines);
    if (pane === "code" && home?.id === "source") return shares(part, "lines", lines);
    return shares(part, "nodes", nodes);
  };
  parts.forEach((part) => part.classList.toggle("chosen", isChosen(part)));
  document.body.classList.toggle("has-choice", nodes.length > 0);
  for (const pane of document.querySelectorAll("section")) {
    const first = pane === home && isInView ? null : pane.querySelector(".chosen:not(path)");
    first?.scrollIntoView(pane.id === "graph" ? { block: "center", inline: "center" } : { block: "start" });
  }
}

document.querySelector("main").addEventListener("click", (event) => {
  if (getSelection().isCollapsed) choose(event.target.closest("[data-lines]"));
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "Enter") choose(event.target.closest("[data-lines]"));
});
const showAddress = () => choose(document.querySelectorAll("svg .node")[location.hash.replace("#node-", "")] ?? null, false);
addEventListener("hashchange", showAddress);
document.querySelector("svg .node")?.scrollIntoView({ block: "nearest", inline: "center" });
showAddress();
