// Addresses, commands and the filter. charts.js, which comes before this, draws the charts.

const cases = new Map([...document.querySelectorAll(".case")].map((element) => [element.id, element]));

function caseAt(hash) {
  const name = hash.slice(1);
  try {
    return cases.get(decodeURIComponent(name)) ?? cases.get(name);
  } catch {
    return cases.get(name); // typed by hand, with a bare percent sign
  }
}

function openCase(target) {
  if (!target) return;
  target.hidden = false;
  const details = target.matches("details") ? target : target.querySelector("details");
  for (let node = details; node; node = node.parentElement.closest("details")) node.open = true;
  details.querySelector("summary").focus({ preventScroll: true });
  target.scrollIntoView();
}

// The address names the case that was opened last, so that it can be shared.
function nameInAddress(details) {
  const target = details.closest(".case");
  if (!details.open) history.replaceState(null, "", `#${encodeURIComponent(target.id).replaceAll("%2F", "/")}`);
  else if (caseAt(location.hash) === target) history.replaceState(null, "", location.href.split("#")[0]);
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // A page that is served over plain HTTP has no `clipboard`.
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  button.textContent = copied || document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const linked = caseAt(target.closest("a")?.hash ?? "");
  const summary = target.closest("[data-case] > summary");
  if (linked && linked === caseAt(location.hash)) {
    event.preventDefault(); // the address stays as it is, so no hashchange will come
    openCase(linked);
  } else if (summary) nameInAddress(summary.parentElement);
  else if (target.matches(".command button")) copy(target);
});
document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".command code:focus-visible")) getSelection().selectAllChildren(target);
});

// A flame graph's figures, for those without a mouse.
function readBox(box) {
  box.focus();
  box.parentElement.nextElementSibling.textContent = box.title.replace("\n", " · ");
}
document.addEventListener("click", ({ target }) => target.matches(".flame span") && readBox(target));
document.addEventListener("keydown", ({ target, key }) => {
  const way = { ArrowRight: "nextElementSibling", ArrowLeft: "previousElementSibling" }[key];
  const box = target.matches(".flame") ? target.firstElementChild : target[way];
  if (way && box?.matches(".flame span")) readBox(box);
});

addEventListener("hashchange", () => openCase(caseAt(location.hash)));
document.documentElement.classList.add("scripted");
openCase(caseAt(location.hash));

document.querySelector("#cases input")?.addEventListener("input", ({ target }) => {
  const words = target.value.toLowerCase().split(" ");
  for (const row of document.querySelectorAll("#cases .case")) {
    const moves = [...row.querySelectorAll("summary :is(.worse, .better)")].map((one) => one.className);
    const text = [row.id, ...moves].join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
});
