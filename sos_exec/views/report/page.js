// Draws the timeline and the busy slots. A canvas copes with far more bars than elements would.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const [slotsCanvas, busyCanvas, tip, legend] = ["slots", "busy", "tip", "legend"].map(id => document.getElementById(id));
const STEP_COLOURS = ["#4c8bd9", "#3aa876", "#9a73d1", "#2bb0bf", "#a3a838", "#d67fb5", "#8c7355", "#5a63b8"];
const STATE_COLOURS = { failed: "#e03535", unknown: "#e03535", retried: "#f0a03c", aborted: "#8b96a3" };
const LEFT = 110, RIGHT = 16, AXIS = 20;

const hosts = data.hosts.map(([name, first, slots]) => ({ name, first, slots }));
const slotCount = hosts.reduce((sum, host) => sum + host.slots, 0);
const rowHeight = Math.min(22, Math.max(300, Math.min(slotCount * 4, 1600)) / slotCount);
const bars = data.bars.map(([slot, slots, start, end, step, state, name, tasks]) => ({ slot, slots, start, end, step, state, name, tasks }));
bars.sort((a, b) => (a.state in STATE_COLOURS) - (b.state in STATE_COLOURS)); // trouble is drawn on top
let from = 0, to = data.length, dragStart = null;

const theme = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const plotWidth = () => slotsCanvas.clientWidth - LEFT - RIGHT;
const xOf = time => LEFT + (time - from) / (to - from) * plotWidth();
const timeOf = x => from + Math.min(1, Math.max(0, (x - LEFT) / plotWidth())) * (to - from);
const stepColour = step => STEP_COLOURS[step % STEP_COLOURS.length];

function formatTime(seconds) {
  if (seconds < 60) return `${+seconds.toFixed(3)}s`;
  const pad = number => (number < 10 ? "0" : "") + number;
  const rest = pad(+(seconds % 60).toFixed(3)), minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}:${rest}` : `${Math.floor(minutes / 60)}:${pad(minutes % 60)}:${rest}`;
}

// Clears a canvas, draws its time axis, and returns its pen.
function prepare(canvas, height) {
  canvas.style.height = `${height + AXIS}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = (height + AXIS) * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.fillStyle = theme("panel");
  pen.fillRect(LEFT, 0, plotWidth(), height);
  const wanted = (to - from) / (plotWidth() / 80);
  const pitches = [.001, .002, .005, .01, .02, .05, .1, .2, .5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
  const pitch = pitches.find(pitch => pitch >= wanted) ?? Math.ceil(wanted / 3600) * 3600;
  pen.textAlign = "center";
  for (let tick = Math.ceil(from / pitch); tick * pitch <= to; tick++) {
    pen.fillStyle = theme("line");
    pen.fillRect(xOf(tick * pitch), 0, 1, height + 3);
    pen.fillStyle = theme("faint");
    pen.fillText(formatTime(tick * pitch), xOf(tick * pitch), height + 13);
  }
  pen.textAlign = "right";
  return pen;
}

function drawSlots() {
  const height = slotCount * rowHeight, pen = prepare(slotsCanvas, height);
  const scale = plotWidth() / (to - from), rowGap = rowHeight > 4 ? 1 : 0;
  for (const bar of bars) {
    if (bar.end < from || bar.start > to) continue;
    const start = Math.max(bar.start, from), width = (Math.min(bar.end, to) - start) * scale;
    const troubled = bar.state in STATE_COLOURS;
    pen.fillStyle = troubled ? STATE_COLOURS[bar.state] : stepColour(bar.step);
    pen.fillRect(LEFT + (start - from) * scale, bar.slot * rowHeight + rowGap,
      width > 4 ? width - 1 : Math.max(width, troubled ? 2 : .5), bar.slots * rowHeight - rowGap);
  }
  const [ink, paper] = [theme("ink"), theme("paper")];
  let labelled = -Infinity;
  for (const host of hosts) {
    const middle = (host.first + host.slots / 2) * rowHeight;
    pen.fillStyle = paper;
    if (host.first && host.slots * rowHeight > 8) pen.fillRect(LEFT, host.first * rowHeight - 1, plotWidth(), 3);
    if (middle - labelled < 13) continue;
    pen.fillStyle = ink;
    pen.fillText(host.name, LEFT - 8, labelled = middle, LEFT - 10);
  }
  pen.strokeStyle = ink;
  pen.setLineDash([4, 3]);
  for (const time of data.resumes) if (time >= from && time <= to) pen.strokeRect(xOf(time), 0, 0, height);
}

function drawBusy() {
  const height = 70, pen = prepare(busyCanvas, height), slice = data.length / data.busy.length;
  pen.fillText(slotCount, LEFT - 8, 7);
  pen.fillText(0, LEFT - 8, height - 5);
  pen.fillStyle = theme("accent");
  pen.moveTo(LEFT, height);
  data.busy.forEach((busy, index) => {
    for (const time of [index * slice, (index + 1) * slice]) {
      pen.lineTo(xOf(Math.min(to, Math.max(from, time))), height * (1 - busy / slotCount));
    }
  });
  pen.lineTo(xOf(to), height);
  pen.fill();
}

function draw() {
  drawSlots();
  drawBusy();
}

function describe(bar) {
  const host = hosts.findLast(host => host.first <= bar.slot);
  const more = bar.tasks > 1 ? ` and ${bar.tasks - 1} more` : "";
  const command = Object.hasOwn(data.commands, bar.name) ? `: ${data.commands[bar.name]}` : "";
  return `${bar.name}${more}${command}\n${bar.state} on ${host.name}, ` +
    `at ${formatTime(bar.start)} for ${formatTime(bar.end - bar.start)}`;
}

function tipText(event) {
  const time = timeOf(event.offsetX);
  if (dragStart !== null) return `Zoom to ${[dragStart, time].sort((a, b) => a - b).map(formatTime).join(" – ")}`;
  const slot = event.offsetY / rowHeight, reach = (to - from) / plotWidth();
  const bar = bars.findLast(bar =>
    bar.slot <= slot && slot < bar.slot + bar.slots && bar.start - reach <= time && time <= bar.end + reach);
  return bar && event.offsetX >= LEFT ? describe(bar) : "";
}

slotsCanvas.onmousemove = event => {
  tip.textContent = tipText(event);
  tip.hidden = !tip.textContent;
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - 340)}px`;
  tip.style.top = `${event.clientY + 14}px`;
};
slotsCanvas.onmouseleave = () => { tip.hidden = true; dragStart = null; };
slotsCanvas.onmousedown = event => { dragStart = timeOf(event.offsetX); event.preventDefault(); };
slotsCanvas.onmouseup = event => {
  const time = timeOf(event.offsetX);
  if (dragStart !== null && Math.abs(xOf(time) - xOf(dragStart)) > 4) {
    [from, to] = [Math.min(dragStart, time), Math.max(dragStart, time)];
    draw();
  }
  dragStart = null;
};
slotsCanvas.ondblclick = () => { [from, to] = [0, data.length]; draw(); };
onresize = draw;

function addToLegend(label, colour) {
  const swatch = document.createElement("i");
  swatch.style.background = colour;
  legend.appendChild(document.createElement("span")).append(swatch, label);
}

data.steps.slice(0, 2 * STEP_COLOURS.length).forEach((name, step) => addToLegend(name || "task", stepColour(step)));
for (const state of new Set(bars.map(bar => bar.state))) if (state in STATE_COLOURS) addToLegend(state, STATE_COLOURS[state]);
draw();
