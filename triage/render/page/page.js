"use strict";

const byId = (id) => document.getElementById(id);
const wordsOf = (search) => search.toLowerCase().split(/\s+/).filter(Boolean);
const holdsAll = (text, words) => words.every((word) => text.includes(word));

byId("theme").onclick = () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
};

// Serves every `<div class="command"><pre>…</pre><button type="button">Copy</button></div>`.
document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  const text = target.previousElementSibling;
  target.ariaLive = "polite";
  try {
    await navigator.clipboard.writeText(text.textContent);
    target.textContent = "Copied";
  } catch {
    // A page that came over plain HTTP has no clipboard.
    getSelection().selectAllChildren(text);
    target.textContent = "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
