// Puts a fix into the cells that it belongs to, and resumes the failed one.

import { findCell, selectCell } from './cells.js';
import { Refusal } from './link.js';

/** Change all of the cells, or none. Each change is `{cell, label, before, after}`. */
export function editCells(notebook, changes) {
  const cells = changes.map(change => editable(notebook, change));
  changes.forEach(({ after }, index) => {
    const text = cells[index].model.sharedModel;
    if (text.getSource() === after) return;
    // A step of its own in the editor's undo history, however soon it follows other typing.
    text.undoManager?.stopCapturing();
    text.setSource(after);
    text.undoManager?.stopCapturing();
  });
  return cells;
}

function editable(notebook, { cell: id, label, before, after }) {
  const cell = findCell(notebook, id);
  if (!cell) throw new Refusal(`${label} is no longer in this notebook, so no cell was changed.`);
  const source = cell.model.sharedModel.getSource();
  if (source === after) return cell;
  if (source !== before) throw new Refusal(`${label} has been edited since it ran, so no cell was changed.`);
  if (cell.model.getMetadata('editable') === false) throw new Refusal(`${label} is read-only, so no cell was changed.`);
  return cell;
}

const resuming = new WeakSet();

/** The first change is that of the failed cell. The kernel takes its execution over, and runs only what is left. */
export function applyFix(notebook, link, changes, run) {
  if (resuming.has(notebook)) return; // a double click
  const [failed] = editCells(notebook, changes);
  resuming.add(notebook);
  resume(notebook, link, failed, run)
    .then(hasResumed => hasResumed || editCells(notebook, changes.map(reversed)))
    .catch(console.warn)
    .finally(() => resuming.delete(notebook));
}

/** Returns whether the kernel went through with the fix. */
async function resume(notebook, link, cell, run) {
  const { id, outputs, sharedModel } = cell.model;
  const kept = outputs.toJSON().filter(output => output.output_type !== 'error' && !output.metadata?.nbmem);
  let hasResumed = false;

  // Running a cell clears its output, and the kernel echoes the input before it sends any more.
  const putBack = (_, { header, content }) => {
    if (header.msg_type === 'execute_input' && content.code === sharedModel.getSource()) {
      kept.splice(0).forEach(output => outputs.add(output));
    }
  };
  notebook.sessionContext.iopubMessage.connect(putBack);
  const stopListening = link.on('run', report => (hasResumed ||= report.run.cell === id));
  try {
    selectCell(notebook, cell);
    await run();
  } finally {
    notebook.sessionContext.iopubMessage.disconnect(putBack);
    stopListening();
  }
  return hasResumed;
}

function reversed(change) {
  return { ...change, before: change.after, after: change.before };
}
