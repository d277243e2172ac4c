// Draws a case's charts when it is opened. report/charts.py says what they hold.
"use strict";

let unpacked;

async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function loadCharts() {
  const script = document.createElement("script");
  script.src = URL.createObjectURL(new Blob([await unpack("chart-library")], { type: "text/javascript" }));
  await new Promise((resolve, reject) => {
    Object.assign(script, { onload: resolve, onerror: reject });
    document.head.append(script);
  });
  return JSON.parse(await unpack("chart-data"));
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads a subset of HTML in every string, and build names come from outside.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const inLines = (text) => literal(text).replaceAll("\n", "<br>");

function look(style, points) {
  const [blue, faint, red] = ["blue", "faint", "red"].map(colour);
  const line = (color, width, dash) => ({ mode: "lines", line: { color, width, dash } });
  const strip = (color, symbol) => ({
    type: "box", boxpoints: "all", pointpos: 0, jitter: 0.7, hoveron: "points", fillcolor: "transparent",
    line: { width: 0 }, marker: { color, symbol, size: 8, opacity: 0.85, line: { width: symbol === "circle" ? 0 : 1.5 } },
  });
  const bar = Math.max(1.2, Math.min(7, 330 / points));
  return {
    main: line(blue, 2),
    reference: line(faint, 2, "dot"),
    trend: points > 60 ? line(blue, 1.2) : { ...line(blue, 1.5), mode: "lines+markers", marker: { size: 5 } },
    second: { ...line(faint, 1.5, "dot"), mode: "lines+markers", marker: { symbol: "diamond", size: 6 } },
    waiting: line(faint, 1),
    generating: line(blue, bar),
    dots: strip(blue, "circle"),
    hollow: strip(faint, "circle-open"),
    bad: { mode: "markers", marker: { symbol: "x-thin", size: points > 24 ? 4 : 7, line: { color: red, width: 1.6 } } },
  }[style];
}

function layout(chart, legend) {
  const [ink, quiet, rule, paper] = ["ink", "quiet", "rule", "paper"].map(colour);
  const shapes = [];
  const annotations = [];
  if (chart.band) {
    const [low, middle, high] = chart.band;
    const across = { xref: "paper", x0: 0, x1: 1, layer: "below" };
    const room = (high - low) / 4; // or a quiet series would fill the chart with its band
    shapes.push({ ...across, type: "rect", y0: low - room, y1: high + room, line: { width: 0 } });
    shapes.push({ ...across, type: "rect", y0: low, y1: high, fillcolor: quiet, opacity: 0.13, line: { width: 0 } });
    shapes.push({ ...across, type: "line", y0: middle, y1: middle, line: { color: quiet, width: 1, dash: "dot" } });
  }
  for (const [x, text] of chart.marks) {
    const color = chart.x_axis === "seconds" ? colour("red") : ink;
    shapes.push({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, width: 1, dash: "4px,3px" } });
    if (text) annotations.push({ x, text, yref: "paper", y: 1, xanchor: "right", yanchor: "bottom", showarrow: false, font: { color } });
  }
  const axis = {
    date: { type: "date", nticks: 5, hoverformat: "%Y-%m-%d %H:%M" },
    category: { type: "category" },
    percentile: { tickvals: [0, 25, 50, 75, 90, 100], ticktext: ["min", "p25", "p50", "p75", "p90", "max"], range: [-2, 102] },
    seconds: { ticksuffix: " s", range: chart.x_range },
    linear: { title: { text: chart.x_title, standoff: 4, font: { size: 11 } }, rangemode: "tozero" },
  }[chart.x_axis];
  return {
    shapes, annotations,
    margin: { l: 44, r: 10, t: 26, b: 24 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: quiet },
    paper_bgcolor: "transparent", plot_bgcolor: "transparent",
    hovermode: "closest", hoverlabel: { bgcolor: paper, bordercolor: quiet, font: { color: ink } },
    // On a phone, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: legend,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", bgcolor: "transparent" },
    xaxis: { showgrid: false, zeroline: false, linecolor: rule, automargin: true, tickangle: 0, ...axis },
    yaxis: {
      ticklabelstandoff: 5, gridcolor: rule, zeroline: false, nticks: 5, fixedrange: true, separatethousands: true, exponentformat: "none",
      showgrid: !chart.traces.some(([, style]) => style === "waiting"), // it would pass for a waiting request
      automargin: true, rangemode: chart.from_zero ? "tozero" : "normal",
    },
  };
}

// Until a box holds its chart, page.css shows its `data-state` there.
async function draw(details) {
  const boxes = details.querySelectorAll(".chart");
  if (!boxes.length) return;
  const tell = (state) => boxes.forEach((box) => (box.dataset.state = state));
  tell("Loading the chart…");
  await new Promise((resolve) => setTimeout(resolve, 20)); // for that to be painted, since unpacking blocks
  await plot(details, boxes).catch(() => tell("This browser could not draw the chart."));
}

async function plot(details, boxes) {
  const { arrays, cases } = await (unpacked ??= loadCharts());
  for (const [number, chart] of cases[details.dataset.case].entries()) {
    const traces = chart.traces.map(([name, style, x, y, notes]) => ({
      name, x: chart.x_axis === "category" ? arrays[x].map(inLines) : arrays[x], y: arrays[y], hovertext: arrays[notes].map(literal), hoverinfo: "x+y+text",
      ...look(style, arrays[x].length),
    }));
    const legend = traces.length > 1 || chart.x_axis === "seconds";
    await Plotly.react(boxes[number], traces, layout(chart, legend && Boolean(traces[0].name)), { displayModeBar: false, responsive: true });
  }
  details.dataset.drawn = "";
}

function openLinkedCase() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!target?.matches(".case")) return;
  target.hidden = false;
  for (let node = target.querySelector("details") ?? target; node; node = node.parentElement.closest("details")) node.open = true;
  target.scrollIntoView();
}

document.addEventListener("toggle", ({ target }) => target.matches("[data-case][open]") && draw(target), true);
matchMedia("(prefers-color-scheme: dark)").onchange = () => document.querySelectorAll("[data-case][open]").forEach(draw);
addEventListener("hashchange", openLinkedCase);
openLinkedCase();

const filter = document.querySelector("#cases input");
if (filter) {
  filter.hidden = false;
  filter.oninput = () => {
    const words = filter.value.toLowerCase().split(" ");
    for (const row of document.querySelectorAll("#cases .case")) row.hidden = !words.every((word) => row.id.toLowerCase().includes(word));
  };
}
