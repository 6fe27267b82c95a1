// Reader selection, scoring and navigation.

import { createElement, getElement, Viewer } from "./viewer.js";

const REQUEST_TIMEOUT_MS = 60000;
const RETRY_INTERVAL_MS = 1000;

async function sendRequest(url, options = {}) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => {
    throw new Error("The server does not respond.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function showError(message) {
  Object.assign(getElement("error"), { textContent: message, hidden: !message });
}

const isComplete = (trial) => !trial.scores.includes(null);

class Session {
  #trialIndex = 0;
  #scaleIndex = -1; // -1 once every scale is scored, so that a surplus key press changes nothing
  #pendingScores = [];
  #saveError = null;
  #loadError = null;

  constructor(study, readerUrl, trials) {
    Object.assign(this, { study, readerUrl, trials });
    const fetchSlice = async (trialIndex, role, sliceIndex) => {
      const response = await sendRequest(`${readerUrl}/trials/${trialIndex}/${role}/${sliceIndex}`);
      return new Int16Array(await response.arrayBuffer());
    };
    this.viewer = new Viewer(study.hasReference, fetchSlice, (error) => {
      this.#loadError = error;
      this.#renderState();
    });
    this.#createControls();
    addEventListener("keydown", (event) => this.#handleKey(event));
    addEventListener("beforeunload", (event) => this.#pendingScores.length && event.preventDefault());
    // A clicked button would keep the focus, and Enter would then activate it again.
    addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
    this.#showTrial(Math.max(this.#findIncompleteTrial(0), 0));
  }

  // An image that is not displayed cannot be scored, and scores do not accumulate while none can be stored.
  get #canScore() {
    return this.viewer.isImageDisplayed && !this.#saveError;
  }

  #createControls() {
    const { scales, grades } = this.study;
    scales.forEach((scale, scaleIndex) => {
      const buttons = grades.map((title, index) =>
        createElement("button", { title, onclick: () => this.#setScore(scaleIndex, index + 1) }, index + 1),
      );
      const properties = { className: "scale", role: "group", ariaLabel: scale };
      getElement("scales").append(createElement("div", properties, scale, createElement("div", {}, ...buttons)));
    });
    const legend = grades.flatMap((grade, index) => (grade ? [`${index + 1} = ${grade}`] : []));
    getElement("grade-legend").textContent = legend.join(", ");
    getElement("score-keys").textContent = `1 to ${grades.length}`;
    getElement("trial").append(...this.trials.map(() => createElement("option", {})));
    getElement("trial").onchange = ({ target }) => {
      this.#showTrial(target.selectedIndex);
      target.blur();
    };
    getElement("previous").onclick = () => this.#showTrial(this.#trialIndex - 1);
    getElement("next").onclick = () => this.#showTrial(this.#trialIndex + 1);
  }

  #handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    if (key === "enter" && event.target.matches("button, a, select")) return;
    if (/^[0-9]$/.test(key)) {
      const isValid = key >= 1 && key <= this.study.grades.length && this.#scaleIndex >= 0;
      if (isValid && !event.repeat) this.#setScore(this.#scaleIndex, Number(key));
    } else if (key === "enter") {
      if (!event.repeat) this.#advanceTrial();
    } else if (key === "arrowleft" || key === "backspace") {
      this.#selectScale((this.#scaleIndex > 0 ? this.#scaleIndex : this.study.scales.length) - 1);
    } else if (key === "arrowright") {
      this.#selectScale((this.#scaleIndex + 1) % this.study.scales.length);
    } else if (!this.viewer.handleKey(key)) {
      return;
    }
    event.preventDefault();
  }

  // Return the index of the first incomplete trial from `startIndex` on, wrapping around, or -1.
  #findIncompleteTrial(startIndex) {
    const laterIndex = this.trials.findIndex((trial, index) => index >= startIndex && !isComplete(trial));
    return laterIndex >= 0 ? laterIndex : this.trials.findIndex((trial) => !isComplete(trial));
  }

  #advanceTrial() {
    const { scores } = this.trials[this.#trialIndex];
    if (scores.includes(null)) {
      this.#selectScale(scores.indexOf(null));
      getElement("notice").textContent = "Score every scale first, or skip this image with Next.";
      return;
    }
    const index = this.#findIncompleteTrial(this.#trialIndex);
    if (index >= 0) this.#showTrial(index);
  }

  #showTrial(index) {
    this.#trialIndex = index;
    this.viewer.showTrial(index, this.trials[index]);
    this.#selectScale(this.trials[index].scores.indexOf(null));
  }

  #selectScale(index) {
    this.#scaleIndex = index;
    this.#renderState();
    getElement("scales").children[index]?.scrollIntoView({ block: "nearest" });
  }

  #setScore(scaleIndex, score) {
    if (!this.#canScore) return;
    const { scores } = this.trials[this.#trialIndex];
    scores[scaleIndex] = score;
    if (this.#pendingScores.push({ trialIndex: this.#trialIndex, scaleIndex, score }) === 1) this.#sendPendingScores();
    const laterIndex = scores.indexOf(null, scaleIndex);
    this.#selectScale(laterIndex >= 0 ? laterIndex : scores.indexOf(null));
  }

  // Scores are sent one at a time, so that a correction is stored after the score that it replaces.
  async #sendPendingScores() {
    while (this.#pendingScores.length) {
      try {
        await sendRequest(`${this.readerUrl}/scores`, { method: "POST", body: JSON.stringify(this.#pendingScores[0]) });
        this.#pendingScores.shift();
        this.#saveError = null;
      } catch (error) {
        this.#saveError = error;
      }
      this.#renderState();
      if (this.#saveError) await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
    }
  }

  #renderState() {
    const { trials } = this;
    const trial = trials[this.#trialIndex];
    [...getElement("scales").children].forEach((group, scaleIndex) => {
      group.ariaCurrent = scaleIndex === this.#scaleIndex;
      group.querySelectorAll("button").forEach((button, index) => {
        Object.assign(button, { ariaPressed: trial.scores[scaleIndex] === index + 1, disabled: !this.#canScore });
      });
    });
    [...getElement("trial").options].forEach((option, index) => {
      const text = `${index + 1}${isComplete(trials[index]) ? " scored" : ""}`;
      if (option.text !== text) option.text = text;
    });
    const completeCount = trials.filter(isComplete).length;
    const isSaved = !this.#pendingScores.length;
    getElement("trial").selectedIndex = this.#trialIndex;
    getElement("trial-label").textContent = `Image ${this.#trialIndex + 1} of ${trials.length}`;
    Object.assign(getElement("progress"), { max: trials.length, value: completeCount });
    getElement("progress-label").textContent = `${completeCount} scored`;
    getElement("save-status").textContent = isSaved ? "All scores saved" : this.#saveError ? "Not saved" : "Saving";
    getElement("previous").disabled = this.#trialIndex === 0;
    getElement("next").disabled = this.#trialIndex === trials.length - 1;
    getElement("next").classList.toggle("primary", isComplete(trial));
    const isFinished = completeCount === trials.length && isSaved;
    getElement("notice").textContent = isFinished ? "Every image is scored. You can close this page." : "";
    if (this.#saveError) showError(`Your last score is not saved. ${this.#saveError.message} Keep this page open: it retries.`);
    else showError(this.#loadError ? `The slice cannot be loaded. ${this.#loadError.message} Retrying.` : "");
  }
}

async function startPage() {
  const study = await (await sendRequest("/api/study")).json();
  // The query holds the study's ID, so that a bookmark never selects a reader of another study.
  const query = new URLSearchParams(location.search);
  const readerIndex = query.get("study") === study.id ? Number.parseInt(query.get("reader")) : NaN;
  if (readerIndex in study.readers) {
    const readerUrl = `/api/${study.id}/readers/${readerIndex}`;
    const trials = await (await sendRequest(`${readerUrl}/trials`)).json();
    getElement("reader-name").textContent = study.readers[readerIndex];
    getElement("start").hidden = true;
    getElement("session").hidden = false;
    new Session(study, readerUrl, trials);
    return;
  }
  study.readers.forEach((name, index) => {
    const onclick = () => location.assign(`/?study=${study.id}&reader=${index}`);
    getElement("readers").append(createElement("button", { onclick }, name));
  });
}

startPage().catch((error) => showError(error.message));
