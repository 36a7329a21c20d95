"use strict";
// Building blocks of the report. Text is only ever added as text nodes, so users' names cannot become markup.

const COLOURS = ["#2878c8", "#e07b00", "#1b9e77", "#d1436f", "#8465c9", "#8c6d31", "#17a5bd", "#7d8791"];
const PLOT = { width: 540, height: 296, left: 72, right: 18, top: 12, bottom: 50 };

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

function element(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function shape(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A value as text: all of a number's whole digits, and at least `digits` in all. */
function formatted(value, digits = 4) {
  if (typeof value !== "number") return value ?? "";
  if (!Number.isFinite(value)) return "∞";
  if (Math.abs(value) >= 1e12) return value.toExponential(digits - 1);
  return String(Number(Math.abs(value) >= 10 ** digits ? value.toFixed(0) : value.toPrecision(digits)));
}

/** A scale gives each value's place from 0 to 1, and its ticks as [value, label, lowered]. */
function linearScale(values) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  const margin = 0.04 * (high - low) || 0.1 * Math.abs(high) || 1;
  [low, high] = [low - margin, high + margin];
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= 6.5);
  const ticks = Array.from({ length: 8 }, (_, index) => (Math.ceil(low / step) + index) * step);
  return {
    place: (value) => (value - low) / (high - low),
    ticks: ticks.filter((tick) => tick <= high).map((tick) => [tick, formatted(tick, 10)]),
  };
}

function logScale(values) {
  const exponents = linearScale(values.map(Math.log10));
  const place = (value) => exponents.place(Math.log10(value));
  const decades = 1 / (place(10) - place(1));
  if (decades < 0.7) return { place, ticks: linearScale(values).ticks };
  const lowest = Math.floor(-place(1) * decades);
  const ticks = [];
  for (let power = lowest; power <= lowest + decades + 1; power += Math.ceil(decades / 7)) {
    ticks.push(...(decades < 2.5 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power));
  }
  const inside = ticks.filter((tick) => place(tick) >= 0 && place(tick) <= 1);
  return { place, ticks: inside.map((tick) => [tick, formatted(tick)]) };
}

function categoryScale(names) {
  const room = Math.max(4, Math.floor(124 / names.length)); // on two lines, by turns
  const crowded = names.some((name) => String(name).length > room / 2);
  const label = (name) => (name.length > room ? `${name.slice(0, room - 1)}…` : name);
  return {
    place: (name) => (names.indexOf(name) + 0.5) / names.length,
    ticks: names.length > 24 ? [] : names.map((name, index) => [name, label(String(name)), crowded && index % 2]),
  };
}

/**
 * A chart of `series`: {name, colour, dashed, joined, points: [{x, y, low, high, tip, chosen, choose}]}.
 * The axes `x` and `y` are {title, log, categories}.
 */
function chart(series, x, y, caption) {
  const drawable = (value, axis) => axis.categories || (Number.isFinite(value) && (!axis.log || value > 0));
  series = series
    .map((each) => ({ ...each, points: each.points.filter((p) => drawable(p.x, x) && drawable(p.y, y)) }))
    .filter((each) => each.points.length);
  const points = series.flatMap((each) => each.points);
  if (!points.length) return "";
  const scaleOf = (axis, values) =>
    axis.categories ? categoryScale(axis.categories) : (axis.log ? logScale : linearScale)(values);
  const across = scaleOf(x, points.map((point) => point.x));
  const up = scaleOf(y, points.flatMap((p) => [p.y, p.low, p.high]).filter((value) => drawable(value, y)));
  const { width, height, left, right, top, bottom } = PLOT;
  const toX = (value) => left + across.place(value) * (width - left - right);
  const toY = (value) => height - bottom - up.place(value) * (height - top - bottom);
  const text = (content, attributes) => shape("text", { "text-anchor": "middle", ...attributes }, content);

  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${y.title} against ${x.title}` });
  for (const [value, label] of up.ticks) {
    svg.append(
      shape("path", { class: "grid", d: `M${left} ${toY(value)}H${width - right}` }),
      text(label, { x: left - 6, y: toY(value) + 4, "text-anchor": "end" }),
    );
  }
  for (const [value, label, lowered = 0] of across.ticks) {
    svg.append(
      shape("path", { class: "grid", d: `M${toX(value)} ${top}V${height - bottom + 4}` }),
      text(label, { x: toX(value), y: height - bottom + 17 + 13 * lowered }),
    );
  }
  svg.append(
    text(x.title, { x: (left + width - right) / 2, y: height - 6 }),
    text(y.title, { transform: `translate(11 ${(top + height - bottom) / 2}) rotate(-90)` }),
  );
  series.forEach((each, index) => {
    const shift = x.categories ? Math.min(7, 50 / series.length) * (index - (series.length - 1) / 2) : 0;
    svg.append(drawn(each, (value) => toX(value) + shift, toY));
  });
  return element("figure", {}, svg, legend(series), element("figcaption", {}, caption));
}

function drawn({ colour, dashed, joined, points }, toX, toY) {
  const group = shape("g", { stroke: colour, fill: colour });
  if (joined) {
    const corners = points.map((point) => `${toX(point.x)},${toY(point.y)}`).join(" ");
    const dashes = dashed ? "6 4" : null;
    group.append(shape("polyline", { points: corners, fill: "none", "stroke-width": 2, "stroke-dasharray": dashes }));
  }
  for (const point of points) {
    if (point.high > point.low && Number.isFinite(point.high)) {
      group.append(shape("path", { d: `M${toX(point.x)} ${toY(point.low)}V${toY(point.high)}`, opacity: 0.5 }));
    }
    if (!point.choose && point !== points.at(-1)) continue;
    const mark = { cx: toX(point.x), cy: toY(point.y), r: point.chosen ? 6.5 : 3.5, fill: dashed ? "none" : null };
    const action = point.choose ? { class: "point", onclick: point.choose } : {};
    group.append(shape("circle", { ...mark, ...action }, shape("title", {}, point.tip)));
  }
  return group;
}

function legend(series) {
  const keys = series.filter((each) => each.name).map(({ name, colour, dashed }) => {
    const style = `color: ${colour}; border-top-style: ${dashed ? "dotted" : "solid"}`;
    return element("span", {}, element("i", { style }), name);
  });
  return element("div", { class: "legend" }, ...keys);
}

