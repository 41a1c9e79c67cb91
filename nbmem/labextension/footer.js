// One quiet line under each cell that has run. It is no part of the cell's model, and so is never saved.

import { findCell } from './cells.js';
import { div } from './dom.js';
import { formatBytes, formatChange, formatForecast, formatPeak } from './wording.js';

const NEAR = 0.85;
const NOISE = 2 ** 20;

export function showFooters(notebook, memory) {
  const drawAll = () => {
    const latest = new Map([...memory.runs, memory.running].filter(Boolean).map(run => [run.cell, run]));
    for (const cell of notebook.content.widgets) {
      const run = latest.get(cell.model.id);
      draw(cell, run?.running || cell.model.executionCount != null ? run : null);
    }
  };
  memory.on('run', run => draw(findCell(notebook, run.cell), run));
  memory.on('fetched', drawAll);
  memory.on('cleared', drawAll);
  // A cell that is moved gets a new widget.
  notebook.content.model.cells.changed.connect(() => memory.runs.length && requestAnimationFrame(drawAll));
}

const footers = new WeakMap();

function draw(cell, run) {
  if (!cell) return;
  if (!run) return footers.get(cell)?.remove();
  const footer = footers.get(cell) ?? createFooter(cell);
  footer.textContent = describe(run);
  footer.classList.toggle('nbmem-near', run.places.some(place => share(run, place) >= NEAR));
  if (!footer.parentNode) cell.node.append(footer);
}

function createFooter(cell) {
  const footer = div('footer');
  footers.set(cell, footer);
  cell.model.stateChanged.connect((_, { name, newValue }) => {
    if (name === 'executionCount' && newValue === null) footer.remove();
  });
  return footer;
}

function describe(run) {
  const places = run.places.map(place => {
    const fraction = share(run, place);
    const near = fraction >= NEAR ? ` (${Math.round(100 * fraction)}% of the limit)` : '';
    const peak = `peak ${formatPeak(place)}${near}`;
    const kept = Math.abs(place.kept) < NOISE ? 'kept under 1 MiB' : `kept ${formatChange(place.kept)}`;
    const figures = run.running ? `${formatBytes(place.now)}, ${peak}` : `${peak}, ${kept}`;
    const forecast = run.forecast?.place === place.name ? `, ${formatForecast(run.forecast)}` : '';
    return `${place.name} ${figures}${forecast}`;
  });
  if (run.workers) places.splice(1, 0, `workers peak at least ${formatBytes(run.workers)}`);
  return places.join(' · ');
}

/** How much of its limit a place reached. The host's readings include its workers. */
function share(run, place) {
  return place.limit ? Math.max(place.peak, ...place.sizes) / place.limit : 0;
}
