// Figures, said as nbmem/units.py and nbmem/views/wording.py say them; tests/fixtures/wording.json holds both to it.

const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];

/** Python rounds a tie to the even digit, and `toFixed` rounds it up. */
const fixed = (value, decimals) => (value - (decimals ? value % 1 === 0.25 : value % 2 === 0.5) / 100).toFixed(decimals);

export function formatBytes(size) {
  if (size == null) return 'unknown';
  let value = Math.abs(size);
  let power = 0;
  for (; value >= 1023.5 && power < UNITS.length - 1; power++) value /= 1024;
  return `${size < 0 ? '-' : ''}${fixed(value, power && value < (power > 2 ? 99.95 : 9.95) ? 1 : 0)} ${UNITS[power]}`;
}

export const formatChange = size => (size > 0 ? '+' : '') + formatBytes(size);
export const formatPeak = ({ peak, exact }) => (exact || peak == null ? '' : 'at least ') + formatBytes(peak);

export function formatSeconds(seconds) {
  if (seconds < 9.95) return `${fixed(seconds, 1)} s`;
  if (seconds < 119.5) return `${fixed(seconds, 0)} s`;
  return seconds < 7170 ? `${fixed(seconds / 60, 0)} min` : `${fixed(seconds / 3600, 1)} h`;
}

export const formatWait = seconds => (seconds >= 9.95 ? formatSeconds(seconds) : `${fixed(Math.max(1, seconds), 0)} s`);
export const formatForecast = ({ seconds }) => `limit in about ${formatWait(seconds)}`;
export const placeTitle = name => ({ host: 'Host', disk: 'Disk' })[name] ?? name;
export const cellLabel = ({ count }) => `[${count ?? ' '}]`;
