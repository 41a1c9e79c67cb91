// Figures, said as nbmem/units.py and nbmem/views/wording.py say them.

const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];

export function formatBytes(size) {
  if (size == null) return 'unknown';
  let value = Math.abs(size);
  let power = 0;
  for (; value >= 1023.5 && power < UNITS.length - 1; power++) value /= 1024;
  const decimals = power && value < (power > 2 ? 99.95 : 9.95) ? 1 : 0;
  return `${size < 0 ? '-' : ''}${value.toFixed(decimals)} ${UNITS[power]}`;
}

export const formatChange = size => (size > 0 ? '+' : '') + formatBytes(size);
export const formatPeak = ({ peak, exact }) => (exact ? '' : 'at least ') + formatBytes(peak);

export function formatSeconds(seconds) {
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  if (seconds < 119.5) return `${seconds.toFixed(0)} s`;
  return seconds < 7170 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const formatForecast = ({ seconds }) => `limit in about ${formatSeconds(Math.max(1, seconds)).replace('.0', '')}`;
export const placeTitle = name => ({ host: 'Host', disk: 'Disk' })[name] ?? name;
export const cellLabel = ({ count }) => `[${count ?? ' '}]`;
