// What is known of one notebook's memory: its runs, which the kernel reports, and a survey, which is asked for.

import { Events } from './events.js';
import { Refusal } from './link.js';

const MOST_RUNS = 1000;
const QUIET_MS = 150; // a kernel is idle for a moment between the cells of Run All

/** Emits `run` with each report of a run, `recalled` and `cleared` when all runs change, and `changed` after any news. */
export class Memory extends Events {
  runs = []; // finished, oldest first
  running = null;
  survey = null;
  task = null; // {text, done?, total?} while an action of the panel is under way
  notice = null; // {text, refused}, from the last such action
  #link;
  #isWatched = false;
  #isStale = true;
  #isSurveying = false;
  #timer = 0;

  constructor(notebook, link) {
    super();
    this.notebook = notebook;
    this.#link = link;
    link.on('found', () => this.#recall());
    link.on('lost', () => this.#clear());
    link.on('run', ({ run }) => this.#add(run));
    link.on('changed', () => this.#markStale());
    link.on('progress', task => this.task && this.#update({ task }));
    notebook.sessionContext.statusChanged.connect(() => this.#surveySoon());
  }

  get isConnected() {
    return this.#link.isOpen;
  }

  /** Surveys cost the kernel time, so none is asked for unless someone is looking. */
  setWatched(isWatched) {
    this.#isWatched = isWatched;
    if (isWatched) this.#markStale();
  }

  /** Take up one of the survey's offers: to free, move, restore or delete. */
  async act(offer) {
    this.#update({ task: { text: offer.doing }, notice: null });
    try {
      this.#update({ task: null, notice: { text: await this.#link.call('act', offer), refused: false } });
    } catch (error) {
      this.#update({ task: null, notice: { text: error.message, refused: true } });
    }
  }

  #update(fields) {
    Object.assign(this, fields);
    this.emit('changed');
  }

  #clear() {
    this.#isStale = true;
    this.#update({ runs: [], running: null, survey: null, task: null, notice: null });
    this.emit('cleared');
  }

  #add(run) {
    this.#update(run.running ? { running: run } : { running: null, runs: [...this.runs.slice(1 - MOST_RUNS), run] });
    this.emit('run', run);
    if (!run.running) this.#markStale();
  }

  async #recall() {
    this.emit('changed');
    const runs = await this.#ask('runs');
    if (!runs) return;
    // The kernel keeps older runs in less detail than this page heard them in.
    const heard = new Map(this.runs.map(run => [run.started, run]));
    this.#update({ runs: runs.map(run => heard.get(run.started) ?? run) });
    this.emit('recalled');
  }

  #markStale() {
    this.#isStale = true;
    this.#surveySoon();
  }

  #surveySoon() {
    clearTimeout(this.#timer);
    if (this.#isWatched && this.#isStale && this.isConnected) this.#timer = setTimeout(() => this.#survey(), QUIET_MS);
  }

  async #survey() {
    if (!this.#isWatched || this.#isSurveying || this.#link.kernel?.status === 'busy') return;
    this.#isStale = false;
    this.#isSurveying = true;
    const survey = await this.#ask('survey');
    this.#isSurveying = false;
    if (survey) this.#update({ survey, running: null });
    this.#surveySoon();
  }

  async #ask(op) {
    try {
      return await this.#link.call(op);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return null;
    }
  }
}
