// Filters the steps of a report, and opens the step that a link leads to.
const search = document.getElementById("search");
const failuresOnly = document.getElementById("failures-only");
const steps = [...document.querySelectorAll(".step")];
const groups = [...document.querySelectorAll(".group")];
const texts = new Map();

function textOf(step) {
  if (!texts.has(step)) texts.set(step, step.textContent.toLowerCase());
  return texts.get(step);
}

function filter() {
  const sought = search.value.trim().toLowerCase();
  const isFiltered = sought !== "" || failuresOnly.checked;
  for (const step of steps) {
    const lacksFailure = failuresOnly.checked && !step.classList.contains("failed");
    step.hidden = lacksFailure || (sought !== "" && !textOf(step).includes(sought));
  }
  for (const said of document.querySelectorAll("#steps .user")) {
    said.hidden = failuresOnly.checked || !said.textContent.toLowerCase().includes(sought);
  }
  for (const group of groups) {
    group.hidden = !group.querySelector(":scope > :is(.step, .user):not([hidden])");
    group.open = isFiltered;
  }
  const shown = document.querySelectorAll(":is(#steps, .group) > .step:not([hidden])").length;
  document.getElementById("found").textContent = isFiltered ? `${shown} found` : "";
}

function reveal(anchor) {
  const target = document.getElementById(anchor.slice(1));
  if (!target) return;
  if (target.closest("[hidden]")) {
    search.value = "";
    failuresOnly.checked = false;
    filter();
  }
  for (let at = target.closest("details"); at; at = at.parentElement.closest("details")) at.open = true;
  target.scrollIntoView();
}

search.addEventListener("input", filter);
failuresOnly.addEventListener("change", filter);
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) reveal(link.hash);
});
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
