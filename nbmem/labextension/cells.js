// Finding a notebook's cells by id, which outlives moves and edits.

export function findCell(notebook, id) {
  return notebook.content.widgets.find(cell => cell.model.id === id && cell.model.type === 'code');
}

export function selectCell(notebook, cell) {
  notebook.content.deselectAll();
  notebook.content.activeCellIndex = notebook.content.widgets.indexOf(cell);
}

export function jumpToCell(notebook, id) {
  const cell = findCell(notebook, id);
  if (!cell) return;
  selectCell(notebook, cell);
  notebook.content.scrollToCell(cell, 'smart');
  notebook.activate();
}
