// Draws the page from the JSON that html.py embeds. The profile's text reaches the document only
// as text nodes, and plotly, which reads tags in labels, only through `escaped`.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const lines = data.lines
  .map(([location, source, name, path]) => ({ location, source, name, path }));
const manyProcesses = data.processes.length > 1;

const PALETTE = ["#4c7bd9", "#f08c3a", "#35a88a", "#d9577a", "#8d6bd1",
                 "#d9b32c", "#45b1d6", "#8aab3f", "#b0765a"];
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const POOL_ROWS = 10;

let themed = {}; // Reading a style makes the browser restyle every chart first.
let colours = new Map(); // By line, for the device that is shown.

// Words and numbers

function unitOf(bytes) {
  let power = 0;
  while (power < UNITS.length - 1 && bytes >= 1023.95 * 1024 ** power) power++;
  return { name: UNITS[power], bytes: 1024 ** power };
}

function size(bytes) {
  const unit = unitOf(bytes);
  return `${(bytes / unit.bytes).toFixed(unit.bytes > 1 ? 1 : 0)} ${unit.name}`;
}

function duration(seconds) {
  if (seconds >= 100) return `${(seconds / 60).toFixed(1)} min`;
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

const count = (number) => number.toLocaleString("en-US");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const escaped = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
const largestOf = (shown, all) =>
  (shown < all ? `The largest ${count(shown)} of ${count(all)} rows. ` : "");

function hoverOf(line) {
  const { location, source } = lines[line];
  return `<b>${escaped(location)}</b>${source && "<br>"}${escaped(shortened(source, 90))}`;
}

// Elements

const find = (selector) => document.querySelector(selector);

function theme(name) {
  themed[name] ??= getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  return themed[name];
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function button(pressed, onclick, ...children) {
  const node = element("button", "", ...children);
  if (pressed !== null) node.setAttribute("aria-pressed", pressed);
  node.onclick = onclick;
  return node;
}

function swatch(colour, dash) {
  const node = element("span", dash ? "swatch stroke" : "swatch");
  Object.assign(node.style, dash ? { borderTop: `2px ${dash} ${colour}` } : { background: colour });
  return node;
}

function lineLabel(line) {
  if (line < 0) return element("span", "line", "line unknown");
  const { location, source, name, path } = lines[line];
  const node = element("code", "line", element("span", "location", location), source);
  node.title = `${path}\nin ${name}\n${source}`;
  return node;
}

function show(id, visible, caption) {
  find(`#${id}`).hidden = !visible;
  if (caption !== undefined) find(`#${id} .caption`).textContent = caption;
  return visible;
}

// Buttons for `options`, pairs of a label and a value. Returns `choose` of the first value.
function choice(nav, options, choose) {
  const pick = (chosen) => {
    const buttons = options.map(([label], at) => button(at === chosen, () => pick(at), label));
    nav.replaceChildren(...(options.length > 1 ? buttons : []));
    return choose(options[chosen][1]);
  };
  return pick(0);
}

// Tables. A column has a title, a `value` to sort by, and a `cell` to show.

const numberColumn = (title, key, format, bar) =>
  ({ title, bar, value: (row) => row[key], cell: (row) => format(row[key]) });
const textColumn = (title, value, kind = "text") => ({ title, kind, value, cell: value });
const lineColumn = (colourOf) => ({
  title: "Line",
  kind: "wide",
  value: (row) => lines[row.site]?.location ?? "",
  cell: (row) => element("span", "", colourOf ? swatch(colourOf(row)) : "", lineLabel(row.site)),
});

function table(id, rows, columns, sortedBy = null, descending = true) {
  columns = columns.filter(Boolean);
  const collator = new Intl.Collator("en", { numeric: true });
  const head = element("tr", "");
  for (const column of columns) {
    const current = column.title === sortedBy;
    const resort = () =>
      table(id, rows, columns, column.title, current ? !descending : !column.kind);
    const cell = element("th", column.kind, button(null, resort, column.title));
    head.append(cell);
    if (!current) continue;
    cell.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const compare = column.kind ? collator.compare : (first, second) => first - second;
    rows = [...rows].sort((first, second) =>
      (descending ? -1 : 1) * compare(column.value(first), column.value(second)));
  }
  const most = columns.map((column) => column.bar && Math.max(1, ...rows.map(column.value)));
  const body = rows.map((row) => element("tr", "", ...columns.map((column, at) => {
    const cell = element("td", column.bar ? "bar" : column.kind, column.cell(row));
    cell.classList.toggle("zero", column.value(row) === 0);
    if (column.bar) cell.style.setProperty("--share", `${(100 * column.value(row)) / most[at]}%`);
    return cell;
  })));
  find(`#${id} .table`).replaceChildren(
    element("table", "", element("thead", "", head), element("tbody", "", ...body)));
}

// Charts

function plot(id, traces, layout) {
  const axis = { gridcolor: theme("rule"), linecolor: theme("rule"), zeroline: false };
  const chart = find(`#${id} .chart`);
  chart.style.height = `${layout.height}px`;
  return Plotly.newPlot(chart, traces, {
    paper_bgcolor: theme("card"),
    plot_bgcolor: theme("card"),
    font: { family: theme("sans"), size: 12, color: theme("muted") },
    hoverlabel: { align: "left", namelength: -1, bgcolor: theme("card"),
                  bordercolor: theme("other"), font: { color: theme("ink") } },
    margin: { l: 76, r: 8, t: 24, b: 26 },
    showlegend: false,
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true, showTips: false, typesetMath: false });
}

// The time axis, and the factor that takes seconds to its unit.
function timeAxis(process) {
  const [scale, ticksuffix] = process.seconds < 1 ? [1e3, " ms"] : [1, " s"];
  return [{ range: [0, process.seconds * scale * 1.003], ticksuffix, showgrid: false }, scale];
}

function tint(colour, strength) {
  const channel = (hex, at) => parseInt(hex.slice(at, at + 2), 16);
  const ground = theme("card");
  const mixed = [1, 3, 5].map((at) =>
    Math.round(channel(colour, at) * strength + channel(ground, at) * (1 - strength)));
  return `rgb(${mixed})`;
}

const colourOf = (line) => colours.get(line) ?? theme("other");

function drawTimeline(process, device) {
  const timeline = device.charts?.timeline;
  if (!show("timeline", Boolean(timeline?.seconds.length))) return null;
  const start = process.resident.start_bytes;
  const resident = timeline.resident.map((bytes) => Math.max(0, bytes - start));
  const rest = timeline.live.map((bytes, at) =>
    bytes - sum(timeline.layers.map((layer) => layer.bytes[at])));
  const series = [
    ...timeline.layers.map(({ line, bytes }) =>
      ({ name: lines[line].location, label: lineLabel(line), colour: colourOf(line), bytes })),
    { name: "other lines", colour: theme("other"), bytes: rest },
    { name: "reserved by the pool", colour: theme("muted"), dash: "dotted",
      bytes: timeline.reserved },
    { name: `resident, above the ${size(start)} at the start`, colour: theme("ink"), dash: "solid",
      bytes: resident },
  ].filter(({ bytes }) => bytes.some((value) => value > device.peak_bytes / 1000));
  const unit = unitOf(Math.max(device.peak_bytes, ...resident, ...timeline.reserved) / 4);
  const [xaxis, scale] = timeAxis(process);
  const x = timeline.seconds.map((seconds) => seconds * scale);
  const traces = series.map(({ name, colour, dash, bytes }) => ({
    x,
    y: bytes.map((value) => value / unit.bytes),
    text: bytes.map(size),
    name: escaped(name),
    hovertemplate: "%{text}",
    mode: "lines",
    line: { shape: "hv", color: colour, width: dash ? 1.3 : 0,
            dash: dash === "dotted" ? "dot" : "solid" },
    ...(dash ? {} : { stackgroup: "live", fillcolor: tint(colour, 0.9) }),
  }));
  find("#timeline .legend").replaceChildren(...series.map(({ name, label, colour, dash }, at) =>
    button(true, (event) => {
      const visible = event.currentTarget.getAttribute("aria-pressed") === "false";
      event.currentTarget.setAttribute("aria-pressed", visible);
      Plotly.restyle(find("#timeline .chart"), { visible }, [at]);
    }, swatch(colour, dash), label ?? name)));
  const late = device.peak_at_seconds > process.seconds / 2;
  const peak = {
    x: device.peak_at_seconds * scale, y: device.peak_bytes / unit.bytes,
    text: `<b>peak ${size(device.peak_bytes)}</b>`, font: { color: theme("card") },
    bgcolor: theme("ink"), borderpad: 3, arrowcolor: theme("ink"), arrowhead: 6, arrowwidth: 1.3,
    ax: late ? -14 : 14, ay: -24, xanchor: late ? "right" : "left",
  };
  return plot("timeline", traces, {
    height: 300,
    hovermode: "x unified",
    xaxis: { ...xaxis, hoverformat: ".4~g", spikethickness: 1, spikecolor: theme("muted") },
    yaxis: { ticksuffix: ` ${unit.name} `, rangemode: "tozero", fixedrange: true,
             tickformat: ",~g" },
    annotations: device.peak_bytes ? [peak] : [],
  });
}

function drawFlame(device) {
  const flames = device.charts?.flames;
  if (!show("flame", Boolean(flames && flames.full.length > 1))) return null;
  const options = [["Outline", flames.outline], ["Every frame", flames.full]];
  return choice(find("#flame .choice"), options, (rows) => {
    const nodes = rows.map(([parent, line, site, bytes]) => ({ parent, line, site, bytes }));
    for (const node of nodes) node.depth = node.parent < 0 ? 1 : nodes[node.parent].depth + 1;
    const width = find("#flame .chart").clientWidth;
    const total = nodes[0].bytes;
    const label = ({ line, bytes }, span) => {
      if (line < 0) return escaped(`${size(bytes)} on ${device.name}`);
      const { location, name, source } = lines[line];
      const room = Math.floor(((bytes / span) * width - 10) / 6.7);
      const brief = location.slice(location.lastIndexOf("/") + 1);
      const fits = location.length + source.length + 2 < room;
      const text = `${fits ? location : brief}  ${source || name}`;
      if (room > brief.length + 7) return escaped(shortened(text, room - 1));
      if (room >= brief.length) return escaped(brief);
      return room < 6 ? " " : escaped(`…${brief.slice(1 - room)}`);
    };
    const trace = {
      type: "icicle",
      ids: nodes.map((_, at) => `n${at}`),
      parents: nodes.map(({ parent }) => (parent < 0 ? "" : `n${parent}`)),
      values: nodes.map(({ bytes }) => bytes),
      labels: nodes.map((node) => label(node, total)),
      hovertext: nodes.map(({ line, bytes }) => (line < 0 ? "" : `${hoverOf(line)}<br>`) +
        `${size(bytes)}, ${((100 * bytes) / total).toFixed(1)}% of the peak`),
      hoverinfo: "text",
      branchvalues: "total",
      tiling: { orientation: "v", pad: 0 },
      pathbar: { visible: false },
      leaf: { opacity: 1 },
      root: { color: theme("caller") },
      textposition: "middle left",
      textfont: { family: theme("mono"), size: 11, color: theme("ink") },
      marker: {
        colors: nodes.map(({ line, site }) =>
          (site < 0 ? theme("caller") : tint(colourOf(site), line === site ? 0.72 : 0.3))),
        line: { color: theme("card"), width: 1 },
      },
    };
    const height = 22 * Math.max(...nodes.map(({ depth }) => depth));
    const layout = { height, margin: { l: 0, r: 0, t: 0, b: 0 } };
    const drawn = plot("flame", [trace], layout);
    return drawn.then((chart) => chart.on("plotly_icicleclick", (event) => {
      // Labels are cut to fit, so a zoom must cut them anew.
      const level = event.nextLevel || "n0";
      const span = nodes[Number(level.slice(1))].bytes;
      Plotly.restyle(chart, { level, labels: [nodes.map((node) => label(node, span))] });
      return false;
    }));
  });
}

function drawPool(device) {
  const pool = device.charts?.pool ?? {};
  const options = [["Near the peak", pool.peak], ["At the end", pool.end]]
    .filter(([, rows]) => rows?.some(([, , , kind]) => kind !== "unused"));
  if (!show("pool", options.length > 0)) return null;
  const kinds = {
    block: ["other or older blocks", theme("other")],
    slab: ["slabs of small blocks", theme("muted")],
    mixed: ["many blocks and gaps", theme("caller")],
    cached: ["free, cached", theme("cached")],
    unused: ["free, unused", theme("unused")],
  };
  return choice(find("#pool .choice"), options, (rows) => {
    const cells = rows
      .map(([region, bytes, used, kind, line]) => ({ region, bytes, used, kind, line }))
      // A region's untouched end may be far larger than all the rest.
      .filter((cell, at, all) => cell.kind !== "unused" || all[at + 1]?.region === cell.region);
    const rowBytes = Math.ceil(sum(cells.map(({ bytes }) => bytes)) / POOL_ROWS);
    const byColour = new Map(); // A trace for each is faster than a colour for each bar.
    let address = 0;
    for (const { bytes, used, kind, line } of cells) {
      const hover = `${line < 0 ? `<b>${kinds[kind][0]}</b>` : hoverOf(line)}<br>${size(bytes)}` +
        (kind === "slab" || kind === "mixed" ? `, ${size(used)} in use` : "");
      const colour = colours.get(line) ?? kinds[kind][1];
      if (!byColour.has(colour)) byColour.set(colour, { x: [], y: [], base: [], hovertext: [] });
      const bars = byColour.get(colour);
      for (const end = address + bytes; address < end;) {
        const length = Math.min(end - address, rowBytes - (address % rowBytes));
        bars.x.push(length);
        bars.y.push(Math.floor(address / rowBytes));
        bars.base.push(address % rowBytes);
        bars.hovertext.push(hover);
        address += length;
      }
    }
    const cached = sum(cells.filter(({ kind }) => kind === "cached").map(({ bytes }) => bytes));
    const [moment] = options.find(([, shown]) => shown === rows);
    show("pool", true, `${moment}: ${size(sum(cells.map(({ used }) => used)))} in use, ` +
      `${size(cached)} cached. Blocks in order of address, ${size(rowBytes)} to a row.`);
    const present = new Set(cells.map(({ kind, line }) => (colours.has(line) ? line : kind)));
    find("#pool .legend").replaceChildren(
      ...[...colours].filter(([line]) => present.has(line))
        .map(([line, colour]) => element("span", "", swatch(colour), lines[line].location)),
      ...Object.entries(kinds).filter(([kind]) => present.has(kind))
        .map(([, [name, colour]]) => element("span", "", swatch(colour), name)));
    const line = { color: theme("card"), width: cells.length > 1500 ? 0 : 0.5 };
    return plot("pool", [...byColour].map(([color, bars]) => ({
      type: "bar", orientation: "h", ...bars, width: 0.86, hoverinfo: "text", textposition: "none",
      marker: { color, line },
    })), {
      height: 21 * POOL_ROWS,
      barmode: "overlay",
      hovermode: "closest",
      margin: { l: 0, r: 0, t: 0, b: 0 },
      xaxis: { visible: false, range: [0, rowBytes] },
      yaxis: { visible: false, range: [POOL_ROWS - 0.5, -0.5], fixedrange: true },
    });
  });
}

function drawTransfers(process) {
  if (!show("transfers", data.transfers.length > 0)) return null;
  const rows = data.transfers
    .map((row) => ({ ...row, rate: row.seconds && row.bytes / row.seconds }));
  table("transfers", rows, [
    lineColumn(),
    textColumn("Direction", (row) => `${row.source} → ${row.destination}`),
    numberColumn("Bytes", "bytes", size, true),
    numberColumn("Transfers", "count", count),
    numberColumn("Time", "seconds", duration),
    numberColumn("Rate", "rate", (rate) => `${size(rate)}/s`),
  ], "Bytes");
  const directions = process.charts?.transfers ?? [];
  const sizes = directions.flatMap((direction) => direction.rows.map(([, bytes]) => bytes || 1));
  show("transfers", true, (sizes.length ? "By time and size; close ones share a dot. " : "") +
    (manyProcesses ? "The table covers all processes. " : "") +
    largestOf(rows.length, data.totals.transfers));
  find("#transfers .chart").hidden = !sizes.length;
  if (!sizes.length) return null;
  const [xaxis, scale] = timeAxis(process);
  const [low, high] = [Math.min(...sizes) / 4, Math.max(...sizes) * 4];
  const tickvals = Array.from({ length: 16 }, (_, power) => (high / low > 4096 ? 32 : 4) ** power);
  return plot("transfers", directions.map(({ direction, rows: dots }, at) => ({
    name: escaped(direction),
    x: dots.map(([start]) => start * scale),
    y: dots.map(([, bytes]) => bytes || 1),
    hovertext: dots.map(([, bytes, seconds, line]) =>
      `${hoverOf(line)}<br>${size(bytes)} in ${duration(seconds)}`),
    hoverinfo: "text",
    mode: "markers",
    cliponaxis: false,
    marker: { color: PALETTE[at % PALETTE.length], size: at % 2 ? 13 : 8, opacity: 0.8,
              symbol: at % 2 ? "circle-open" : "circle", line: { width: at % 2 ? 2 : 0 } },
  })), {
    height: 200,
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis,
    yaxis: { type: "log", range: [low, high].map(Math.log10), fixedrange: true, tickvals,
             ticktext: tickvals.map((bytes) => `${size(bytes).replace(".0", "")} `) },
  });
}

function drawStreams(process) {
  const { total, lanes = [], kinds } = process.charts?.streams ?? {};
  if (!show("streams", lanes.length > 0)) return null;
  const tasks = lanes.flatMap(({ rows }, lane) => rows.map(([start, seconds, bytes, line, kind]) =>
    ({ lane, start, seconds, bytes, line, kind })));
  const all = sum(lanes.map((lane) => lane.count));
  show("streams", true, "Transfers and launches, as they ran. Drag to zoom." +
    (lanes.length < total ? ` The busiest ${lanes.length} of ${count(total)} streams.` : "") +
    (tasks.length < all ? ` The longest ${count(tasks.length)} of ${count(all)} tasks.` : ""));
  const [xaxis, scale] = timeAxis(process);
  const first = Math.min(process.seconds, ...tasks.map(({ start }) => start));
  const last = Math.max(first, ...tasks.map(({ start, seconds }) => start + seconds));
  const margin = (last - first) / 200;
  if (margin) xaxis.range = [(first - margin) * scale, (last + margin) * scale];
  // The kinds that find no colour of their own share the last.
  const groups = [...kinds.slice(0, PALETTE.length).map(({ name }, at) => [name, PALETTE[at]]),
                  ...(kinds.length > PALETTE.length ? [["others", theme("other")]] : [])];
  find("#streams .legend").replaceChildren(
    ...groups.map(([name, colour]) => element("span", "", swatch(colour), name)));
  return plot("streams", groups.map(([, color], at) => {
    const own = tasks.filter(({ kind }) => Math.min(kind, PALETTE.length) === at);
    return {
      type: "bar", orientation: "h", width: 0.62, hoverinfo: "text", textposition: "none",
      base: own.map(({ start }) => start * scale),
      x: own.map(({ seconds }) => seconds * scale),
      y: own.map(({ lane }) => lane),
      hovertext: own.map(({ seconds, bytes, line, kind }) =>
        `${hoverOf(line)}<br>${escaped(kinds[kind].name)}: ` +
        `${kinds[kind].launch ? "" : `${size(bytes)} in `}${duration(seconds)}`),
      // The outline parts neighbours, and keeps the shortest task visible.
      marker: { color: tint(color, 0.6), line: { color, width: 1 } },
    };
  }), {
    height: 38 * lanes.length + 34,
    barmode: "overlay",
    hovermode: "closest",
    margin: { l: 200, r: 8, t: 4, b: 26 },
    xaxis: { ...xaxis, showgrid: true },
    yaxis: { range: [lanes.length - 0.5, -0.5], fixedrange: true, showgrid: false,
             tickvals: lanes.map((_, at) => at),
             ticktext: lanes.map(({ name, seconds }) =>
               `<b>${escaped(shortened(name, 28))}</b> <br>busy for ${duration(seconds)} `) },
  });
}

// The page

function drawTiles(process, device) {
  const { resident, allocated_count: blocks } = process;
  const plural = blocks === 1 ? "" : "s";
  const tile = (title, value, note) => element("div", "tile",
    element("span", "", title), element("strong", "", value), element("span", "", note));
  const tiles = [
    tile(`Peak on ${device.name}`, size(device.peak_bytes),
      `at ${duration(device.peak_at_seconds)} of ${duration(process.seconds)}`),
    tile("Resident at most", size(resident.peak_bytes), resident.tensor_bytes > resident.peak_bytes
      ? "some tensors were never touched"
      : `of which tensors: ${size(resident.tensor_bytes)}`),
    tile("Still live", size(process.live_bytes), process.finished ? "at the end" : "when saved"),
    tile("Allocated", size(process.allocated_bytes), `in ${count(blocks)} block${plural}`),
  ];
  tiles[1].title = process.resident_text;
  find("#tiles").replaceChildren(...tiles);
}

function drawGrowth({ resident, resident_text: text }) {
  const caption = `Grew by ${size(resident.other_growth_bytes)} while these lines ran; ${text}.`;
  if (!show("growth", resident.other_growth_sites.length > 0, caption)) return;
  const columns = [lineColumn(), numberColumn("Growth", "bytes", size, true)];
  table("growth", resident.other_growth_sites, columns, "Growth");
  // When this is the main story, it goes above the tensors' lines, which would take the blame.
  find(resident.mostly_other ? "#timeline" : "#sites").before(find("#growth"));
}

function drawSites(device) {
  const caption = largestOf(data.sites.length, data.totals.sites) +
    "Click a heading to sort. Churn is what was allocated and freed." +
    (manyProcesses ? " The peak is the most in any one process; the rest are sums." : "");
  if (!show("sites", data.sites.length > 0, caption)) return;
  table("sites", data.sites, [
    lineColumn((row) => (row.device === device.name ? colourOf(row.site) : "transparent")),
    data.sites.some((row) => row.device !== "host") && textColumn("Device", (row) => row.device),
    manyProcesses && numberColumn("Processes", "processes", count),
    numberColumn("At the peak", "peak_bytes", size, true),
    numberColumn("Still live", "live_bytes", size),
    numberColumn("Churn", "freed_bytes", size),
    numberColumn("Blocks freed", "freed_count", count),
  ], "At the peak");
}

async function drawDevice(process, device) {
  document.body.dataset.ready = "false";
  const layers = device.charts?.timeline.layers ?? [];
  colours = new Map(layers.map(({ line, rank }) => [line, PALETTE[rank]]));
  show("no-charts", !device.charts);
  drawTiles(process, device);
  drawGrowth(process);
  // Each chart measures the page, so the fullest things come last.
  await Promise.all([drawFlame(device), drawTimeline(process, device), drawTransfers(process),
                     drawStreams(process), drawPool(device)]);
  drawSites(device);
  document.body.dataset.ready = "true";
}

function drawProcess(process) {
  const pidColumn = {
    ...numberColumn("Process", "pid"),
    cell: (row) =>
      button(row.pid === process.pid, () => drawProcess(data.processes[row.at]), row.pid),
  };
  if (show("processes", manyProcesses, `${data.separate_peaks} Choose one to see its charts.`)) {
    const rows = data.processes.map((row, at) => ({ ...row, at, rss: row.resident.peak_bytes }));
    table("processes", rows, [
      pidColumn,
      textColumn("Command", (row) => (row.finished ? "" : "(running) ") + row.command, "wide"),
      numberColumn("Peak", "peak_bytes", size, true),
      numberColumn("Resident", "rss", size),
      numberColumn("Still live", "live_bytes", size),
      numberColumn("Time", "seconds", duration),
    ]);
  }
  const used = process.devices.filter((device) => device.peak_bytes)
    .sort((first, second) => second.peak_bytes - first.peak_bytes);
  const options = (used.length ? used : process.devices.slice(0, 1))
    .map((device) => [`${device.name} · ${size(device.peak_bytes)}`, device]);
  return choice(find("#devices"), options, (device) => drawDevice(process, device));
}

function drawJob() {
  themed = {};
  find("#command").textContent = find("#command").title = data.processes[0].command;
  find("#notices").replaceChildren(...data.notices.map((text) => element("p", "notice", text)));
  find("#findings").replaceChildren(...data.findings.map(({ message, site, pids }) =>
    element("li", "", message, manyProcesses ? ` (Process ${pids.join(", ")}.)` : "",
      site < 0 ? "" : lineLabel(site))));
  const shown = data.refusals.length;
  const all = data.totals.refusals;
  const caption = `Each line's latest.${shown < all ? ` ${shown} of ${count(all)} lines.` : ""}`;
  if (show("refusals", shown > 0, caption)) {
    table("refusals", data.refusals, [
      lineColumn(),
      manyProcesses && numberColumn("Process", "pid", String),
      textColumn("Device", (row) => row.device),
      numberColumn("Asked for", "bytes", size),
      numberColumn("Live then", "live_bytes", size),
      numberColumn("At", "at_seconds", duration),
      numberColumn("Refusals", "count", count),
    ]);
  }
  drawProcess(data.processes.reduce((highest, process) =>
    (process.peak_bytes > highest.peak_bytes ? process : highest)));
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawJob);
drawJob();
