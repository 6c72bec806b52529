"use strict";
// What the other scripts share. They are inlined after this one, as a single script.

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const data = JSON.parse($("#data").textContent);

// Strings among the children become text nodes, never markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const hasAllWords = (text, query) => query.toLowerCase().split(/\s+/).every((word) => text.includes(word));

$("#theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

document.addEventListener("focusin", ({ target }) => target.classList.remove("clipped"));
document.addEventListener("submit", (event) => event.preventDefault());

// Not navigator.clipboard: a CI server that serves artifacts over plain http does not get that.
document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const put = (event) => {
    event.clipboardData.setData("text/plain", target.dataset.copy);
    event.preventDefault();
  };
  document.addEventListener("copy", put);
  target.dataset.result = document.execCommand("copy") ? "✓" : "failed";
  document.removeEventListener("copy", put);
  setTimeout(() => delete target.dataset.result, 1500);
});
