// One place's memory through the latest runs, side by side, without the idle time between them.

import { jumpToCell } from './cells.js';
import { div, element, shape } from './dom.js';
import { cellLabel, formatBytes, formatForecast, formatSeconds, placeTitle } from './wording.js';

const MOST_RUNS = 20;
const TOP = 18;
const FLOOR = 88;
const HEIGHT = 103;
const NEAR = 4; // the chart reaches up to the limit once the peak is within this factor of it
const FORECAST_SHARE = 0.2;
const LABEL_WIDTH = 22;

export class Timeline {
  #place;
  #notebook = null;
  #points = [];
  #cursorX = null;
  #chart = shape('svg', { height: HEIGHT, 'aria-hidden': 'true' });
  #cursor = shape('g', { class: 'nbmem-cursor' });
  #tip = element('div', { class: 'nbmem-tip', role: 'status' });

  constructor(place) {
    this.#place = place;
    const attributes = {
      class: 'nbmem-timeline',
      role: 'group',
      tabindex: 0,
      'aria-label': `${placeTitle(place)} memory over time. The arrow keys read it, and Enter goes to the cell.`,
      onpointermove: event => this.#point(event.clientX - this.node.getBoundingClientRect().left),
      onpointerleave: () => this.#point(null),
      onblur: () => this.#point(null),
      onclick: () => this.#jump(),
      onkeydown: event => this.#press(event),
    };
    this.node = element('div', attributes, this.#chart, this.#tip);
  }

  draw({ notebook, runs, running }) {
    const tracks = [...runs.slice(-MOST_RUNS), running]
      .map(run => ({ run, use: run?.places.find(place => place.name === this.#place) }))
      .filter(({ use }) => use?.sizes.length);
    this.node.hidden = !tracks.length;
    if (!tracks.length) return;

    const width = this.node.clientWidth;
    const forecast = running?.forecast?.place === this.#place ? running.forecast : null;
    const { limit, colour } = tracks.at(-1).use;
    const peak = Math.max(1, ...tracks.flatMap(({ use }) => use.sizes));
    const showsLimit = limit && (forecast || peak * NEAR >= limit || tracks.some(({ run }) => run.failed));
    const top = Math.max(peak, showsLimit ? limit : 0);
    const y = size => FLOOR - ((FLOOR - TOP) * size) / top;
    const spans = layOut(tracks, width * (forecast ? 1 - FORECAST_SHARE : 1), y);
    this.#notebook = notebook;
    this.#points = spans.flatMap(({ points }) => points);
    this.#chart.replaceChildren(
      ...spans.flatMap(drawBackground),
      ...drawCurve(this.#points, colour),
      ...drawRule(width, y(showsLimit ? limit : top), showsLimit ? `kernel limit ${formatBytes(limit)}` : formatBytes(top), showsLimit),
      ...(forecast ? drawForecast(forecast, this.#points.at(-1), width, y(limit)) : []),
      ...spans.filter(({ run }) => run.failed).map(drawFailure),
      this.#cursor,
    );
    this.#point(this.#cursorX);
  }

  get #nearest() {
    const distance = point => Math.abs(point.x - this.#cursorX);
    if (this.#cursorX === null || !this.#points.length) return null;
    return this.#points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  }

  #point(x) {
    this.#cursorX = x;
    const point = this.#nearest;
    this.#tip.hidden = !point;
    if (!point) return this.#cursor.replaceChildren();
    const { run, seconds, size } = point;
    this.#cursor.replaceChildren(
      shape('line', { x1: point.x, x2: point.x, y1: TOP, y2: FLOOR }),
      shape('circle', { cx: point.x, cy: point.y, r: 3 }),
    );
    const figures = `${formatBytes(size)} at ${formatSeconds(seconds)}${run.failed ? ', failed' : ''}`;
    const lines = [div('', figures), div('code clipped', `${cellLabel(run)} ${run.line}`)];
    if (this.#tip.textContent !== lines.map(line => line.textContent).join('')) this.#tip.replaceChildren(...lines);
  }

  #press(event) {
    const last = this.#points.length - 1;
    const at = this.#nearest ? this.#points.indexOf(this.#nearest) : last + 1;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (event.key === 'Enter') this.#jump();
    else if (next === undefined) return;
    else this.#point(this.#points[Math.max(0, Math.min(last, next))].x);
    event.preventDefault();
  }

  #jump() {
    if (this.#nearest) jumpToCell(this.#notebook, this.#nearest.run.cell);
  }
}

/** Widths go by the square root of duration, so that an hour's training leaves room for its neighbours. */
function layOut(tracks, width, y) {
  const weights = tracks.map(({ run }) => Math.sqrt(Math.max(run.seconds, 0.05)));
  const scale = width / weights.reduce((sum, weight) => sum + weight);
  let right = 0;
  return tracks.map(({ run, use }, index) => {
    const left = right;
    right += weights[index] * scale;
    const times = run.times.slice(-use.sizes.length); // a GPU may have come into use midway
    const points = use.sizes.map((size, at) => {
      const x = left + 0.5 + ((right - left - 1) * times[at]) / (times.at(-1) || 1);
      return { run, size, seconds: times[at], x, y: y(size) };
    });
    return { run, left, right, points };
  });
}

function drawBackground({ run, left, right }) {
  const box = { x: left, y: TOP, width: Math.max(0, right - left - 1), height: FLOOR - TOP };
  const shapes = [shape('rect', { class: run.failed ? 'nbmem-band nbmem-band-failed' : 'nbmem-band', ...box })];
  if (right - left >= LABEL_WIDTH) {
    shapes.push(shape('text', { x: (left + right) / 2, y: HEIGHT - 3, 'text-anchor': 'middle' }, cellLabel(run)));
  }
  return shapes;
}

function drawCurve(points, colour) {
  const path = points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`).join(' ');
  return [
    shape('polygon', { points: `${points[0].x},${FLOOR} ${path} ${points.at(-1).x},${FLOOR}`, fill: colour, 'fill-opacity': 0.22 }),
    shape('polyline', { class: 'nbmem-curve', points: path, stroke: colour }),
  ];
}

function drawRule(width, y, label, isLimit) {
  const rule = shape('line', { class: isLimit ? 'nbmem-rule nbmem-limit' : 'nbmem-rule', x1: 0, x2: width, y1: y, y2: y });
  return [rule, shape('text', { x: 0, y: TOP - 5 }, label)];
}

function drawForecast(forecast, from, width, limitY) {
  return [
    shape('line', { class: 'nbmem-forecast', x1: from.x, y1: from.y, x2: width, y2: limitY }),
    shape('text', { class: 'nbmem-alarm', x: width, y: TOP - 5, 'text-anchor': 'end' }, formatForecast(forecast)),
  ];
}

function drawFailure({ left, right }) {
  return shape('path', { class: 'nbmem-failure', d: `M${(left + right - 1) / 2 - 3},${TOP + 5}l6,6m0,-6l-6,6` });
}
