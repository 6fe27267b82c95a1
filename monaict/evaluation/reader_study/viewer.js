// The image panes. They share one slice index, window, zoom and pan.

const PRESETS = [
  { name: "Soft tissue", key: "s", level: 40, width: 400 },
  { name: "Liver", key: "v", level: 60, width: 160 },
  { name: "Lung", key: "l", level: -600, width: 1500 },
  { name: "Bone", key: "b", level: 300, width: 1500 },
  { name: "Brain", key: "h", level: 40, width: 80 },
];
const MAX_CACHE_BYTES = 2 ** 28;
const MAX_ZOOM = 16;
const ZOOM_STEP = 1.25;
const WHEEL_STEP_PX = 40;
const RETRY_INTERVAL_MS = 2000;

export const getElement = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children); // Strings become text nodes, never markup.
  return element;
}

export class Viewer {
  #panes;
  #trial = null;
  #cache = new Map();
  #sliceIndex = 0;
  #displayedIndex = null;
  #isLoading = false;
  #window = { ...PRESETS[0] };
  #zoom = 1;
  #panMm = [0, 0];
  #wheelRemainder = 0;
  #pointer = null;

  // `fetchSlice(trialIndex, role, sliceIndex)` resolves to an Int16Array. `onLoad(error)` follows every attempt.
  constructor(hasReference, fetchSlice, onLoad) {
    Object.assign(this, { fetchSlice, onLoad });
    getElement("reference").hidden = getElement("toggle-reference").hidden = !hasReference;
    this.#panes = (hasReference ? ["blinded", "reference"] : ["blinded"]).map((role) => ({
      role,
      figure: getElement(role),
      canvas: getElement(role).querySelector("canvas"),
      bitmap: document.createElement("canvas"),
      pixels: null,
    }));
    this.#connectControls();
    for (const pane of this.#panes) this.#connectPointer(pane);
  }

  get isImageDisplayed() {
    return this.#displayedIndex !== null;
  }

  // The window is kept, so that consecutive images are read under equal conditions.
  showTrial(trialIndex, geometry) {
    this.#trial = { index: trialIndex, ...geometry };
    this.#cache = new Map();
    this.#displayedIndex = null;
    getElement("slice").max = geometry.shape[0] - 1;
    for (const pane of this.#panes) {
      pane.pixels = null;
      Object.assign(pane.figure.dataset, { top: geometry.topLabel, left: geometry.leftLabel });
    }
    this.#resetZoom();
    this.#selectSlice(Math.floor(geometry.shape[0] / 2));
  }

  // Return whether the viewer has an action for `key`.
  handleKey(key) {
    const preset = PRESETS.find((candidate) => candidate.key === key);
    const sliceStep = { arrowup: 1, arrowdown: -1, pageup: 10, pagedown: -10 }[key];
    const zoomFactor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP }[key];
    if (preset) this.#setWindow(preset);
    else if (sliceStep) this.#selectSlice(this.#sliceIndex + sliceStep);
    else if (zoomFactor) this.#zoomBy(zoomFactor);
    else if (key === "r") this.#resetZoom();
    else if (key === "c" && this.#panes.length > 1) this.#toggleReference();
    else return false;
    return true;
  }

  #connectControls() {
    for (const preset of PRESETS) {
      const properties = { title: `W ${preset.width} L ${preset.level}`, onclick: () => this.#setWindow(preset) };
      const keyLabel = createElement("kbd", {}, preset.key.toUpperCase());
      getElement("presets").append(createElement("button", properties, preset.name, keyLabel));
    }
    getElement("zoom-in").onclick = () => this.#zoomBy(ZOOM_STEP);
    getElement("zoom-out").onclick = () => this.#zoomBy(1 / ZOOM_STEP);
    getElement("zoom-reset").onclick = () => this.#resetZoom();
    getElement("toggle-reference").onclick = () => this.#toggleReference();
    getElement("slice").oninput = (event) => this.#selectSlice(event.target.valueAsNumber);
  }

  #connectPointer(pane) {
    const { canvas } = pane;
    let isDragging = false;
    new ResizeObserver(() => this.#drawPanes()).observe(canvas);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      isDragging = true;
      this.#pointer = { pane, x: event.offsetX, y: event.offsetY };
    };
    canvas.onlostpointercapture = () => (isDragging = false);
    canvas.onpointerleave = () => {
      this.#pointer = null;
      this.#updateReadout();
    };
    canvas.onpointermove = (event) => {
      const previous = this.#pointer;
      this.#pointer = { pane, x: event.offsetX, y: event.offsetY };
      if (!isDragging || !previous) return this.#updateReadout();
      const [dx, dy] = [event.offsetX - previous.x, event.offsetY - previous.y];
      if (event.buttons === 1 && !event.shiftKey) {
        const { level, width } = this.#window;
        const huPerPx = Math.max(width, 100) / 400;
        this.#setWindow({ level: level + dy * huPerPx, width: width + dx * huPerPx });
      } else {
        const pxPerMm = this.#getPxPerMm(pane);
        this.#panMm = [this.#panMm[0] + dx / pxPerMm, this.#panMm[1] + dy / pxPerMm];
        this.#drawPanes();
      }
    };
    canvas.addEventListener("wheel", (event) => this.#handleWheel(pane, event), { passive: false });
  }

  #handleWheel(pane, event) {
    event.preventDefault();
    // A mouse notch is one step, and a touchpad's small deltas accumulate.
    const delta = event.deltaMode ? Math.sign(event.deltaY) : clamp(event.deltaY / WHEEL_STEP_PX, -1, 1);
    if (event.ctrlKey || event.metaKey) {
      const { clientWidth, clientHeight } = pane.canvas;
      const offsetsPx = [event.offsetX - clientWidth / 2, event.offsetY - clientHeight / 2];
      return this.#zoomBy(ZOOM_STEP ** -delta, offsetsPx, pane);
    }
    this.#wheelRemainder += delta;
    const stepCount = Math.trunc(this.#wheelRemainder);
    this.#wheelRemainder -= stepCount;
    if (stepCount) this.#selectSlice(this.#sliceIndex - stepCount);
  }

  #selectSlice(index) {
    getElement("slice").value = this.#sliceIndex = clamp(index, 0, this.#trial.shape[0] - 1);
    this.#loadSelectedSlice();
  }

  // One load runs at a time, so fast scrolling skips slices and an old response cannot replace a newer one.
  async #loadSelectedSlice() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    while (this.#displayedIndex !== this.#sliceIndex) {
      const [trial, index] = [this.#trial, this.#sliceIndex];
      try {
        const images = await this.#getImages(index);
        if (trial !== this.#trial) continue;
        this.#panes.forEach((pane, paneIndex) => (pane.pixels = images[paneIndex]));
        this.#displayedIndex = index;
        this.#applyWindow();
        this.onLoad(null);
      } catch (error) {
        this.onLoad(error);
        await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
      }
    }
    this.#isLoading = false;
    for (const index of [this.#sliceIndex - 1, this.#sliceIndex + 1]) {
      if (index >= 0 && index < this.#trial.shape[0]) this.#getImages(index);
    }
  }

  #getImages(index) {
    const cache = this.#cache;
    if (!cache.has(index)) {
      const [, rowCount, columnCount] = this.#trial.shape;
      const entryBytes = 2 * rowCount * columnCount * this.#panes.length;
      if ((cache.size + 1) * entryBytes > MAX_CACHE_BYTES) cache.delete(cache.keys().next().value);
      const images = Promise.all(this.#panes.map(({ role }) => this.fetchSlice(this.#trial.index, role, index)));
      images.catch(() => cache.delete(index));
      cache.set(index, images);
    }
    return cache.get(index);
  }

  #setWindow({ level, width }) {
    this.#window = { level: clamp(level, -1024, 3071), width: clamp(width, 1, 8192) };
    this.#applyWindow();
  }

  #applyWindow() {
    const { level, width } = this.#window;
    const [, rowCount, columnCount] = this.#trial.shape;
    for (const { bitmap, pixels } of this.#panes.filter((pane) => pane.pixels)) {
      const image = new ImageData(columnCount, rowCount);
      const { data } = image;
      for (let index = 0; index < pixels.length; index++) {
        data[4 * index] = data[4 * index + 1] = data[4 * index + 2] = ((pixels[index] - level) / width + 0.5) * 255;
        data[4 * index + 3] = 255;
      }
      Object.assign(bitmap, { width: columnCount, height: rowCount }).getContext("2d").putImageData(image, 0, 0);
    }
    getElement("window-label").textContent = `W ${Math.round(width)} L ${Math.round(level)}`;
    PRESETS.forEach((preset, index) => {
      getElement("presets").children[index].ariaPressed = preset.level === level && preset.width === width;
    });
    this.#drawPanes();
  }

  // The point at `offsetsPx` from the center of `pane` stays fixed.
  #zoomBy(factor, offsetsPx = [0, 0], pane = this.#panes[0]) {
    const previousPxPerMm = this.#getPxPerMm(pane);
    this.#zoom = clamp(this.#zoom * factor, 1, MAX_ZOOM);
    const changeMmPerPx = 1 / this.#getPxPerMm(pane) - 1 / previousPxPerMm;
    this.#panMm = this.#panMm.map((value, axis) => (this.#zoom > 1 ? value + offsetsPx[axis] * changeMmPerPx : 0));
    this.#drawPanes();
  }

  #resetZoom() {
    this.#zoomBy(0);
  }

  #toggleReference() {
    const { figure } = this.#panes[1];
    figure.hidden = !figure.hidden;
    getElement("toggle-reference").ariaPressed = !figure.hidden;
  }

  #getSizeMm() {
    const { shape, pixelSpacingMm } = this.#trial;
    return [shape[2] * pixelSpacingMm[1], shape[1] * pixelSpacingMm[0]];
  }

  #getPxPerMm({ canvas }) {
    const [widthMm, heightMm] = this.#getSizeMm();
    return this.#zoom * Math.min(canvas.clientWidth / widthMm, canvas.clientHeight / heightMm);
  }

  // Return the image's [left, top, width, height] in CSS pixels.
  #getImageBounds(pane) {
    const pxPerMm = this.#getPxPerMm(pane);
    const [width, height] = this.#getSizeMm().map((sizeMm) => sizeMm * pxPerMm);
    const left = (pane.canvas.clientWidth - width) / 2 + this.#panMm[0] * pxPerMm;
    const top = (pane.canvas.clientHeight - height) / 2 + this.#panMm[1] * pxPerMm;
    return [left, top, width, height];
  }

  #drawPanes() {
    if (!this.#trial) return;
    for (const pane of this.#panes.filter(({ figure }) => !figure.hidden)) {
      const { canvas } = pane;
      canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
      canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
      const boundsPx = this.#getImageBounds(pane).map((value) => value * devicePixelRatio);
      if (pane.pixels) canvas.getContext("2d").drawImage(pane.bitmap, ...boundsPx);
    }
    const { shape, sliceThicknessMm } = this.#trial;
    getElement("slice-label").textContent = this.isImageDisplayed
      ? `Slice ${this.#displayedIndex + 1} of ${shape[0]}, ${Number(sliceThicknessMm.toFixed(2))} mm`
      : "Loading";
    this.#updateReadout();
  }

  #updateReadout() {
    let text = "";
    if (this.#pointer?.pane.pixels) {
      const { pane, x, y } = this.#pointer;
      const [, rowCount, columnCount] = this.#trial.shape;
      const [left, top, width, height] = this.#getImageBounds(pane);
      const row = Math.floor(((y - top) / height) * rowCount);
      const column = Math.floor(((x - left) / width) * columnCount);
      const isInside = row >= 0 && row < rowCount && column >= 0 && column < columnCount;
      if (isInside) text = `${pane.pixels[row * columnCount + column]} HU`;
    }
    getElement("readout").textContent = text;
  }
}
