"use strict";
const getElement = (id) => document.getElementById(id);
const views = JSON.parse(getElement("views").textContent);
const panes = [getElement("compare"), getElement("difference")];
const OVERLAY_COLORS = { square: "#5ec8f0", roi: "#f5d04c", spot: "#ff7369" };
const MAX_ZOOM = 32;
// The pan is the point of the image, as a fraction of its size, that lies at the center of each pane.
const state = { view: null, hu: null, layers: null, zoom: 1, pan: { x: 0.5, y: 0.5 }, drag: null };

async function decodeImage(text) {
  const packed = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / 2;
  return Int16Array.from({ length: count }, (_, i) => bytes[i] | (bytes[count + i] << 8));
}

async function loadView() {
  const index = getElement("view").selectedIndex,
    view = views[index],
    hu = {};
  for (const [name, text] of Object.entries(view.images)) hu[name] = await decodeImage(text);
  if (index !== getElement("view").selectedIndex) return;
  Object.assign(state, { view, hu });
  getElement("left").options[1].disabled = !hu.reference;
  if (!hu.reference) getElement("left").value = "before";
  getElement("viewer").classList.toggle("single-image", !hu.after);
  getElement("range").value = view.differenceRange;
  getElement("overlays-label").hidden = !view.overlays.length;
  renderLayers();
  getElement("viewer").dataset.shown = index;
}

function createGrayscaleLayer(getValue, low, width) {
  const { rowCount, columnCount } = state.view;
  const canvas = Object.assign(document.createElement("canvas"), { width: columnCount, height: rowCount });
  const image = new ImageData(columnCount, rowCount),
    bytes = image.data;
  for (let i = 0; i < rowCount * columnCount; i++) {
    bytes[4 * i] = bytes[4 * i + 1] = bytes[4 * i + 2] = ((getValue(i) - low) * 255) / width;
    bytes[4 * i + 3] = 255;
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function renderLayers() {
  if (!state.view) return;
  const width = Math.max(+getElement("width").value, 1),
    low = getElement("level").value - width / 2;
  const range = Math.max(+getElement("range").value, 1),
    left = state.hu[getElement("left").value],
    after = state.hu.after ?? left;
  state.layers = {
    left: createGrayscaleLayer((i) => left[i], low, width),
    after: createGrayscaleLayer((i) => after[i], low, width),
    difference: createGrayscaleLayer((i) => left[i] - after[i], -range, 2 * range),
  };
  getElement("difference-name").textContent =
    getElement("left").value === "before" ? "Removed: before − after" : "Reference − after";
  for (const button of getElement("presets").children) {
    button.setAttribute("aria-pressed", +button.dataset.low === low && +button.dataset.high === low + width);
  }
  drawPanes();
}

// Return the rectangle of the image in a pane of unit size.
function getImageBounds() {
  const { rowCount, columnCount, aspectRatio } = state.view,
    scale = state.zoom / Math.max(columnCount, rowCount * aspectRatio);
  const width = columnCount * scale,
    height = rowCount * aspectRatio * scale;
  return { x: 0.5 - state.pan.x * width, y: 0.5 - state.pan.y * height, width, height };
}

function drawPanes() {
  if (!state.layers) return;
  const limit = 0.5 / state.zoom;
  for (const axis of "xy") state.pan[axis] = Math.min(Math.max(state.pan[axis], limit), 1 - limit);
  const paneSize = Math.round(panes[0].clientWidth * devicePixelRatio),
    bounds = getImageBounds();
  const [compare, difference] = panes.map((pane) =>
    Object.assign(pane, { width: paneSize, height: paneSize }).getContext("2d"),
  );
  const drawLayer = (context, layer) => {
    context.imageSmoothingEnabled = bounds.width * paneSize < 3 * state.view.columnCount;
    context.drawImage(
      layer,
      bounds.x * paneSize,
      bounds.y * paneSize,
      bounds.width * paneSize,
      bounds.height * paneSize,
    );
  };
  const split = (getElement("slider").value / 100) * paneSize;
  drawLayer(difference, state.layers.difference);
  drawLayer(compare, state.layers.after);
  compare.save();
  compare.rect(0, 0, split, paneSize);
  compare.clip();
  drawLayer(compare, state.layers.left);
  compare.restore();
  compare.fillStyle = "#5ea2f0";
  if (state.hu.after) compare.fillRect(split - devicePixelRatio, 0, 2 * devicePixelRatio, paneSize);
  if (getElement("overlays").checked)
    [compare, difference].forEach((context) => drawOverlays(context, bounds, paneSize));
  getElement("zoom-reset").textContent = `${+state.zoom.toFixed(1)}×`;
}

function drawOverlays(context, bounds, paneSize) {
  const scaleX = (bounds.width * paneSize) / state.view.columnCount,
    scaleY = (bounds.height * paneSize) / state.view.rowCount;
  context.font = `${12 * devicePixelRatio}px system-ui, sans-serif`;
  context.textAlign = "center";
  context.lineWidth = 1.2 * devicePixelRatio;
  for (const [category, row, column, radius, label] of state.view.overlays) {
    const x = bounds.x * paneSize + (column + 0.5) * scaleX,
      y = bounds.y * paneSize + (row + 0.5) * scaleY;
    context.strokeStyle = context.fillStyle = OVERLAY_COLORS[category];
    context.beginPath();
    if (category === "square")
      context.rect(x - radius * scaleX, y - radius * scaleY, 2 * radius * scaleX, 2 * radius * scaleY);
    else context.ellipse(x, y, radius * scaleX, radius * scaleY, 0, 0, 2 * Math.PI);
    context.stroke();
    context.fillText(label, x, y - radius * scaleY - 3 * devicePixelRatio);
  }
}

function getPointerPosition(event) {
  const paneSize = event.target.clientWidth,
    bounds = getImageBounds();
  return {
    x: (event.offsetX / paneSize - bounds.x) / bounds.width,
    y: (event.offsetY / paneSize - bounds.y) / bounds.height,
  };
}

function applyZoom(factor, anchor = state.pan) {
  const nextZoom = Math.min(Math.max(state.zoom * factor, 1), MAX_ZOOM);
  for (const axis of "xy") state.pan[axis] = anchor[axis] + ((state.pan[axis] - anchor[axis]) * state.zoom) / nextZoom;
  state.zoom = nextZoom;
  drawPanes();
}

function updateReadout(point) {
  const { rowCount, columnCount } = state.view,
    x = Math.floor(point.x * columnCount),
    y = Math.floor(point.y * rowCount);
  if (x < 0 || y < 0 || x >= columnCount || y >= rowCount) return;
  const names = ["before", "after", "reference"].filter((name) => state.hu[name]);
  getElement("readout").value =
    `x ${x}, y ${y}: ${names.map((name) => `${name} ${state.hu[name][y * columnCount + x]}`).join(", ")} HU`;
}

for (const pane of panes) {
  pane.onpointerdown = (event) => {
    const isOnDivider =
      pane === panes[0] && Math.abs(event.offsetX / pane.clientWidth - getElement("slider").value / 100) < 0.02;
    state.drag = isOnDivider || (pane === panes[0] && state.zoom === 1) ? "divider" : getPointerPosition(event);
    pane.setPointerCapture(event.pointerId);
  };
  pane.onpointerup = pane.onpointercancel = () => (state.drag = null);
  pane.onpointermove = (event) => {
    if (!state.view) return;
    const point = getPointerPosition(event);
    if (!state.drag) return updateReadout(point);
    if (state.drag === "divider") getElement("slider").value = (100 * event.offsetX) / pane.clientWidth;
    else for (const axis of "xy") state.pan[axis] += state.drag[axis] - point[axis];
    drawPanes();
  };
  pane.ondblclick = (event) => applyZoom(2, getPointerPosition(event));
  pane.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    applyZoom(event.deltaY < 0 ? 1.25 : 0.8, getPointerPosition(event));
  };
}
for (const button of getElement("presets").children) {
  button.onclick = () => {
    getElement("level").value = (+button.dataset.low + +button.dataset.high) / 2;
    getElement("width").value = button.dataset.high - button.dataset.low;
    renderLayers();
  };
}
for (const [id, step] of [
  ["previous", -1],
  ["next", 1],
]) {
  getElement(id).onclick = () => {
    getElement("view").selectedIndex = (getElement("view").selectedIndex + step + views.length) % views.length;
    loadView();
  };
}
for (const [id, factor] of [
  ["zoom-in", 2],
  ["zoom-out", 0.5],
  ["zoom-reset", 0],
])
  getElement(id).onclick = () => applyZoom(factor);
for (const id of ["level", "width", "range", "left"]) getElement(id).oninput = renderLayers;
getElement("slider").oninput = getElement("overlays").oninput = window.onresize = drawPanes;
getElement("view").oninput = loadView;
loadView();
