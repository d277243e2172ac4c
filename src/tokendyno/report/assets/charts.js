// Draws a case's charts when it is opened. report/charts.py says what they hold.
"use strict";

let unpacked;

async function unpack(id) {
  const packed = document.querySelector(`script#${id}`).textContent;
  const bytes = Uint8Array.from(atob(packed), (c) => c.charCodeAt(0));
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
const inLines = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll("\n", "<br>");
const digits = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
const amount = (value, unit) => (unit === "share" ? `${digits(100 * value)}%` : `${digits(value)} ${unit}`.trim());

// What a point says when it is hovered, tapped, or reached with the arrow keys.
function describe(chart, name, style, x, y, note) {
  if (x === null || y === null) return "";
  const where = {
    date: () => `${x.slice(0, 16)} UTC`,
    category: () => x.replace("\n", " "),
    percentile: () => ({ 0: "fastest request", 100: "slowest request" })[x] ?? `p${x}`,
    seconds: () => `at ${digits(x)} s`,
    linear: () => `at ${digits(x)} ${chart.x_title}`,
  }[chart.x_axis]();
  let what = `${chart.title}${name && ` (${name})`}: ${amount(y, chart.unit)}`;
  if (style === "absent") what = "no value that counts";
  if (chart.unit === "request") what = `request ${y}: ${name}`;
  return [what, where, note].filter(Boolean).join("\n");
}

function look(style, values) {
  const [blue, faint, red] = ["blue", "faint", "red"].map(colour);
  // A value with no neighbour would be a line of no length.
  const isAlone = (at) => (values[at - 1] ?? null) === null && (values[at + 1] ?? null) === null;
  const line = (color, width, dash, size = 0) => ({
    mode: "lines+markers",
    line: { color, width, dash },
    marker: { color, opacity: 1, line: { width: 0 }, size: values.map((_, at) => (isAlone(at) ? 6 : size)) },
  });
  const strip = (color, symbol) => ({
    type: "box", boxpoints: "all", pointpos: 0, jitter: 0.7, hoveron: "points", fillcolor: "transparent",
    line: { width: 0 }, marker: { color, symbol, size: 8, opacity: 0.85, line: { width: symbol === "circle" ? 0 : 1.5 } },
  });
  const count = values.length;
  return {
    main: () => line(blue, 2),
    reference: () => line(faint, 2, "dot"),
    trend: () => (count > 60 ? line(blue, 1.2) : line(blue, 1.5, "solid", 5)),
    second: () => ({ ...line(faint, 1.5, "dot"), marker: { symbol: "diamond", size: 6 } }),
    waiting: () => line(faint, 1),
    generating: () => line(blue, Math.max(1.2, Math.min(7, 330 / count))),
    dots: () => strip(blue, "circle"),
    hollow: () => strip(faint, "circle-open"),
    pair: () => ({ ...line(faint, 1), marker: { color: [faint, blue], symbol: ["circle-open", "circle"], size: 8 } }),
    bad: () => ({ mode: "markers", marker: { symbol: "x-thin", size: count > 24 ? 4 : 7, line: { color: red, width: 1.6 } } }),
    absent: () => ({ mode: "markers", yaxis: "y2", cliponaxis: false, marker: { symbol: "triangle-up", size: 8, color: red } }),
  }[style]();
}

function bandShapes(chart) {
  if (!chart.band) return [];
  const [low, middle, high] = chart.band;
  const quiet = colour("quiet");
  // The baseline says nothing of an earlier set-up.
  const across = chart.band_from ? { x0: chart.band_from, x1: chart.last } : { xref: "paper", x0: 0, x1: 1 };
  const room = (high - low) / 4; // or a quiet series would fill the chart with its band
  return [
    { type: "rect", y0: low - room, y1: high + room, line: { width: 0 } },
    { type: "rect", y0: low, y1: high, fillcolor: quiet, opacity: 0.13, line: { width: 0 } },
    { type: "line", y0: middle, y1: middle, line: { color: quiet, width: 1, dash: "dot" } },
  ].map((shape) => ({ ...shape, ...across, layer: "below" }));
}

function layout(chart, legend) {
  const [ink, quiet, rule, paper] = ["ink", "quiet", "rule", "paper"].map(colour);
  const shapes = bandShapes(chart);
  const annotations = [];
  for (const [x, text, kind] of chart.marks) {
    const color = colour({ crash: "red", setup: "amber", step: "ink" }[kind]);
    const dash = kind === "setup" ? "solid" : "4px,3px";
    shapes.push({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, width: 1, dash } });
    if (text) annotations.push({ x, text, yref: "paper", y: 1, xanchor: "right", yanchor: "bottom", showarrow: false, font: { color } });
  }
  const axis = {
    date: { type: "date", nticks: 5 },
    category: { type: "category" },
    percentile: { tickvals: [0, 25, 50, 75, 90, 100], ticktext: ["min", "p25", "p50", "p75", "p90", "max"], range: [-2, 102] },
    seconds: { ticksuffix: " s", range: chart.x_range?.slice() },
    linear: { title: { text: chart.x_title, standoff: 4, font: { size: 11 } }, rangemode: "tozero" },
  }[chart.x_axis];
  return {
    shapes, annotations,
    margin: { l: 44, r: 10, t: 26, b: 24 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: quiet },
    paper_bgcolor: "transparent", plot_bgcolor: "transparent",
    hovermode: "closest", hoverlabel: { bgcolor: paper, bordercolor: quiet, font: { color: ink }, align: "left" },
    // On a phone a drag must scroll the page, so there the buttons zoom.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: legend,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", bgcolor: "transparent" },
    xaxis: { showgrid: false, zeroline: false, linecolor: rule, automargin: true, tickangle: 0, ...axis },
    yaxis: {
      ticklabelstandoff: 5, gridcolor: rule, zeroline: false, nticks: 5, fixedrange: true, separatethousands: true, exponentformat: "none",
      showgrid: chart.unit !== "request", // it would pass for a waiting request
      tickformat: chart.unit === "share" ? ".1~%" : "",
      automargin: true, rangemode: chart.from_zero ? "tozero" : "normal",
    },
    yaxis2: { overlaying: "y", range: [-0.04, 1], visible: false, fixedrange: true }, // for marks at the foot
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
    const box = boxes[number];
    box.stops = [];
    const traces = chart.traces.map(([name, style, ...positions], curveNumber) => {
      const [x, y, notes] = positions.map((position) => arrays[position]);
      const texts = x.map((_, at) => describe(chart, name, style, x[at], y[at], notes[at]));
      texts.forEach((text, pointNumber) => text && box.stops.push({ curveNumber, pointNumber, text }));
      if (style === "trend") chart.last = x.at(-1);
      const shown = chart.x_axis === "category" ? x.map(inLines) : x;
      return { name, x: shown, y, hovertext: texts.map(inLines), hoverinfo: "text", ...look(style, y) };
    });
    const legend = (traces.length > 1 || chart.x_axis === "seconds") && Boolean(traces[0].name);
    await Plotly.react(box, traces, layout(chart, legend), { displayModeBar: false, responsive: true });
    if (!box.whole) box.on("plotly_relayout", () => zoomTogether(box, rangeOf(box)));
    box.whole = rangeOf(box);
  }
  details.dataset.drawn = "";
}

// A range is in numbers, also on an axis of dates.
const asNumber = (end) => (typeof end === "string" ? Date.parse(`${end.replace(" ", "T")}${end.includes(" ") ? "Z" : ""}`) : end);
const rangeOf = (box) => box.layout.xaxis.range.map(asNumber);

function zoomTogether(box, range) {
  for (const other of box.closest("[data-linked]")?.querySelectorAll(".chart") ?? [box]) {
    const slack = (range[1] - range[0]) / 1000;
    if (!other.whole || rangeOf(other).every((end, side) => Math.abs(end - range[side]) <= slack)) continue;
    const isDate = other.layout.xaxis.type === "date";
    const ends = isDate ? range.map((end) => new Date(end).toISOString().replace("T", " ").slice(0, -1)) : [...range];
    Plotly.relayout(other, { "xaxis.range": ends });
  }
}

const ZOOMS = { "+": [0.5, 0], "-": [2, 0], "[": [1, -0.5], "]": [1, 0.5], 0: [Infinity, 0] }; // factor and shift

function zoom(box, key) {
  if (!box.whole) return;
  const [factor, shift] = ZOOMS[key];
  const [[low, high], [first, last]] = [rangeOf(box), box.whole];
  const width = Math.min((high - low) * factor, last - first);
  const begin = Math.max(first, Math.min((low + high - width) / 2 + shift * width, last - width));
  zoomTogether(box, [begin, begin + width]);
}

function readPoint(box, key) {
  const count = box.stops.length;
  const moves = { ArrowRight: (box.stop ?? -1) + 1, ArrowLeft: (box.stop ?? count) - 1, Home: 0, End: count - 1 };
  box.stop = Math.max(0, Math.min(moves[key], count - 1));
  const { curveNumber, pointNumber, text } = box.stops[box.stop];
  box.nextElementSibling.textContent = text.replaceAll("\n", " · ");
  Plotly.Fx.hover(box, [{ curveNumber, pointNumber }], box.data[curveNumber].yaxis === "y2" ? "xy2" : "xy");
}

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (!target.whole || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key in ZOOMS) zoom(target, key);
  else if (["ArrowRight", "ArrowLeft", "Home", "End"].includes(key)) readPoint(target, key);
  else return;
  event.preventDefault();
});
document.addEventListener("focusout", ({ target }) => target.whole && Plotly.Fx.unhover(target));
document.addEventListener("click", ({ target }) => {
  if (target.dataset.zoom) zoom(target.closest("[data-linked]").querySelector(".chart"), target.dataset.zoom);
});
document.addEventListener("toggle", ({ target }) => target.matches("[data-case][open]") && draw(target), true);
matchMedia("(prefers-color-scheme: dark)").onchange = () => document.querySelectorAll("[data-case][open]").forEach(draw);
