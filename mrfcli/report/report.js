// The report itself. Everything shown follows from `state`, above all from the selected run.

const PAGE_ROWS = 50;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const runs = data.rows;
const places = new Map(runs.map((run, place) => [run, place]));
const distinct = (values) => [...new Set(values)];
const valuesOf = (name) => distinct(runs.map((run) => run[name]));
const namesOf = (role) => data.axes.filter((axis) => axis.role === role).map((axis) => axis.name);
const described = (values) => Object.entries(values).map(([name, value]) => `${name} ${value}`).join(", ");
const picked = (run, names) => Object.fromEntries(names.map((name) => [name, run[name]]));
const agrees = (run, other, names) => names.every((name) => run[name] === other[name]);
const mean = (values) => values.reduce((a, b) => a + b) / values.length;

// The folders that all inputs share say nothing about a run.
const sharedFolder = runs.map((run) => run.input).reduce((shared, name) => {
  while (!name.startsWith(shared)) shared = shared.replace(/[^/]*\/$/, "");
  return shared;
}, runs[0].input.replace(/[^/]*$/, ""));
for (const run of runs) run.input = run.input.slice(sharedFolder.length);

const swept = data.axes.map((axis) => axis.name);
const varied = [...namesOf("setting"), ...namesOf("condition")].filter((name) => valuesOf(name).length > 1);
const inputs = valuesOf("input");
const measures = [...data.measures, "energy", "seconds"].filter((name) => runs.some((run) => run[name] != null));
const bestPlaces = new Set(data.best.flatMap((best) => best.runs));
for (const run of runs) if (run.psnr === "Infinity") run.psnr = Infinity;

const state = {
  run: runs[data.best[0]?.runs[0]] ?? runs.find((run) => !run.error) ?? runs[0],
  sortBy: null,
  descending: false,
  page: 0,
};

function choose(run) {
  state.run = run;
  showSweeps();
  showRun();
  showTable();
}

function showOverview() {
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  const failed = runs.filter((run) => run.error).length;
  const of = inputs[0] ? ` on ${counted(inputs.length, "input")}${sharedFolder && ` in ${sharedFolder}`}` : "";
  byId("overview").append(
    `${counted(runs.length, "run")} of mrf ${data.command}${of}, by mrf ${data.version}. `,
    element("strong", { class: "failed" }, failed ? `${failed} failed; the table says why.` : ""),
  );
  byId("experiment").textContent = data.experiment;
  byId("best-section").hidden = !data.best.length;
  for (const best of data.best) {
    const over = best.runs.length > 1 ? `, the mean of ${best.runs.length} runs` : "";
    byId("best").append(element(
      "button",
      { onclick: () => choose(runs[best.runs[0]]) },
      element("span", { class: "quiet" }, described(best.condition)),
      element("strong", {}, described(best.setting)),
      element("span", {}, `${best.score} ${formatted(Number(best.mean))}${over}`),
    ));
  }
}

function showSweeps() {
  const axes = varied.length ? varied : namesOf("repeat");
  byId("sweep-section").hidden = !axes.length || !measures.length;
  byId("sweeps").replaceChildren(...axes.map(sweepChart));
}

/** The measure against one swept key: a line for each value of a second, the rest as in the selected run. */
function sweepChart(name) {
  const measure = byId("measure").value;
  const input = inputs[byId("input").selectedIndex - 1];
  const others = varied.filter((other) => other !== name);
  const second = others.findLast((other) => valuesOf(other).length <= COLOURS.length);
  const held = others.filter((other) => other !== second);
  const shown = runs.filter(
    (run) => run[measure] != null && agrees(run, state.run, held) && (!input || run.input === input),
  );
  const values = valuesOf(name);
  const numeric = values.every((value) => typeof value === "number");
  if (numeric) values.sort((a, b) => a - b);
  const series = (second ? valuesOf(second) : [null]).map((level, index) => {
    const groups = new Map(values.map((value) => [value, []]));
    for (const run of shown) if (!second || run[second] === level) groups.get(run[name]).push(run);
    const points = [...groups.values()].filter((group) => group.length).map((group) => meanPoint(group, name, measure));
    return { name: second && `${second} ${level}`, colour: COLOURS[index], joined: numeric, points };
  });
  const notes = [
    held.length && `At ${described(picked(state.run, held))}.`,
    series.some((each) => each.points.some((point) => point.count > 1)) && "Means, with bars from least to most.",
    shown.some((run) => run[measure] === Infinity) && "Infinite values are left out.",
  ];
  const log = numeric && values[0] > 0 && values.at(-1) / values[0] >= 50 && values[values.length >> 1] < values.at(-1) / 4;
  const across = { title: name, log, categories: numeric ? null : values };
  return chart(series, across, { title: measure }, notes.filter(Boolean).join(" "));
}

function meanPoint(group, name, measure) {
  const values = group.map((run) => run[measure]).sort((a, b) => a - b);
  const nearest = group.find((run) => agrees(run, state.run, ["input", ...namesOf("repeat")])) ?? group[0];
  return {
    x: group[0][name],
    y: mean(values),
    low: values[0],
    high: values.at(-1),
    count: values.length,
    tip: `${described(picked(group[0], varied))}: ${formatted(mean(values))}`,
    chosen: group.includes(state.run),
    choose: () => choose(nearest),
  };
}

function addChoices() {
  for (const name of ["input", ...swept].filter((name) => runs[0][name] !== "")) {
    const values = valuesOf(name);
    const onchange = ({ target }) => {
      const wanted = { ...state.run, [name]: values[target.selectedIndex] };
      choose(runs.find((run) => agrees(run, wanted, ["input", ...swept])));
    };
    const menu = element("select", { onchange, "data-name": name });
    for (const value of values) menu.append(element("option", {}, String(value)));
    byId("choices").append(element("label", {}, `${name} `, menu));
  }
}

function showRun() {
  const { run } = state;
  const place = places.get(run);
  for (const menu of byId("choices").querySelectorAll("select")) {
    menu.selectedIndex = valuesOf(menu.dataset.name).indexOf(run[menu.dataset.name]);
  }
  const facts = [...measures, "stop"].filter((name) => run[name] != null);
  byId("facts").replaceChildren(
    facts.map((name) => `${name} ${formatted(run[name])}`).join(" · "),
    element("strong", { class: "failed" }, run.error && ` ${run.error}`),
  );
  byId("repeat").textContent = data.repeats[place];
  byId("repeat-part").hidden = !data.repeats[place];
  showPictures(run, data.exhibits[place]);
  showConvergence(run);
}

function showPictures(run, exhibit) {
  const pictures = Object.entries(exhibit?.pictures ?? {}).map(([role, number]) => [role, data.pictures[number]]);
  byId("centre-choice").hidden = !pictures.some(([, picture]) => picture.centre);
  const href = `./${run.output.split("/").map(encodeURIComponent).join("/")}`;
  const onload = ({ target }) => target.classList.toggle("enlarged", target.width > 1.9 * target.naturalWidth);
  const figures = pictures.map(([role, picture]) => element(
    "figure",
    {},
    element("img", { src: (byId("centre").checked && picture.centre) || picture.whole, alt: role, onload }),
    element("figcaption", {}, role === "output" ? element("a", { href }, role) : role, `, ${picture.note}`),
  ));
  if (!exhibit && run.output) {
    figures.push(element("p", {}, "This sweep is too long to picture every run: ", element("a", { href }, "open the output")));
  }
  byId("pictures").replaceChildren(...figures);
  byId("errors").textContent = (exhibit?.errors ?? []).join("; ");
}

/** The runs that differ from this one only in method minimise one energy, so they share a chart. */
function showConvergence(run) {
  const method = data.axes.find((axis) => axis.key === "inference.method")?.name;
  const same = ["input", ...swept.filter((name) => name !== method)];
  const rivals = runs.filter((other) => agrees(other, run, same)).map((other, index) => ({
    name: other[method] ?? other.method_used,
    colour: COLOURS[index % COLOURS.length],
    curve: data.exhibits[places.get(other)]?.curve ?? [],
  }));
  const [SECONDS, ENERGY, BOUND] = [1, 2, 3];
  const line = ({ name, colour, curve }, column, floor = 0) => ({
    name: column === BOUND ? `${name} bound` : name,
    colour,
    dashed: column === BOUND,
    joined: true,
    points: curve.filter((row) => row[column] != null).map((row) => ({
      x: row[SECONDS],
      y: row[column] - floor,
      tip: `${name}: ${formatted(row[column], 8)} after ${row[0]} iterations`,
    })),
  });
  const time = { title: "seconds", log: byId("log-time").checked };
  const series = rivals.flatMap((rival) => [line(rival, ENERGY), line(rival, BOUND)]);
  const charts = [chart(series, time, { title: "energy (nats)" }, "")];
  const column = (index) => rivals.flatMap(({ curve }) => curve.map((row) => row[index])).filter((value) => value != null);
  if (data.command !== "sample") {
    const bounded = column(BOUND).length > 0;
    const floor = bounded ? Math.max(...column(BOUND)) : Math.min(...column(ENERGY));
    const title = `energy above the ${bounded ? "best bound" : "lowest seen"}`;
    const gaps = rivals.map((rival) => line(rival, ENERGY, floor));
    for (const gap of gaps) gap.points = gap.points.filter((point) => point.y > 1e-8 * Math.abs(floor));
    charts.push(chart(gaps, time, { title, log: true }, "A curve ends early if it closes the gap."));
  }
  byId("convergence").replaceChildren(...charts);
  byId("convergence-part").hidden = !charts[0];
}

const columns = distinct(["input", ...swept, ...measures, ...Object.keys(runs[0])]).filter((name) => {
  const repeatsSweep = swept.some((other) => runs.every((run) => run[name] == null || run[name] === run[other]));
  const needless = name === "output" || (name.endsWith("_used") && repeatsSweep);
  return !needless && runs.some((run) => run[name] != null && run[name] !== "");
});
const alignment = (name) => (runs.some((run) => typeof run[name] === "number") ? "number" : null);
const alignments = new Map(columns.map((name) => [name, alignment(name)]));
const collator = new Intl.Collator("en", { numeric: true });

/** Empty cells go last whichever way the column is sorted. */
function compared(a, b) {
  const empty = (value) => value == null || value === "";
  if (empty(a) || empty(b)) return empty(a) - empty(b);
  const order = typeof a === "number" && typeof b === "number" ? (a > b) - (a < b) : collator.compare(a, b);
  return state.descending ? -order : order;
}

function addHeadings() {
  const headings = columns.map((name) => {
    const onclick = () => {
      Object.assign(state, { descending: state.sortBy === name && !state.descending, sortBy: name, page: 0 });
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", state.descending ? "descending" : "ascending");
      showTable();
    };
    const heading = element("th", { class: alignments.get(name) }, element("button", { onclick }, name));
    return heading;
  });
  byId("runs").tHead.append(element("tr", {}, ...headings));
}

function showTable() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const textOf = (run) => columns.map((name) => `${name}=${formatted(run[name])} `).join("").toLowerCase();
  const shown = runs.filter((run) => words.every((word) => textOf(run).includes(word)));
  if (state.sortBy) shown.sort((a, b) => compared(a[state.sortBy], b[state.sortBy]));
  const first = state.page * PAGE_ROWS;
  const rows = shown.slice(first, first + PAGE_ROWS);
  byId("runs").tBodies[0].replaceChildren(...rows.map(tableRow));
  byId("page").textContent = rows.length ? `${first + 1} to ${first + rows.length} of ${shown.length}` : "None";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_ROWS >= shown.length;
}

function tableRow(run) {
  const onclick = () => {
    choose(run);
    byId("run-section").scrollIntoView();
  };
  const classes = [run === state.run && "chosen", bestPlaces.has(places.get(run)) && "best", run.error && "failed"];
  const cells = columns.map((name) =>
    element("td", { class: alignments.get(name) }, swept.includes(name) ? String(run[name]) : formatted(run[name])));
  const onkeydown = (event) => event.key === "Enter" && onclick();
  return element("tr", { class: classes.filter(Boolean).join(" "), tabindex: 0, onclick, onkeydown }, ...cells);
}

function turnTo(page) {
  state.page = page;
  showTable();
}

for (const name of measures) byId("measure").append(element("option", {}, name));
if (measures.includes(data.ranking)) byId("measure").value = data.ranking;
for (const name of ["all inputs", ...inputs]) byId("input").append(element("option", {}, name));
byId("input-choice").hidden = inputs.length < 2;
byId("measure").onchange = byId("input").onchange = showSweeps;
byId("centre").onchange = byId("log-time").onchange = showRun;
byId("filter").oninput = () => turnTo(0);
byId("previous").onclick = () => turnTo(state.page - 1);
byId("next").onclick = () => turnTo(state.page + 1);
showOverview();
addChoices();
addHeadings();
choose(state.run);
