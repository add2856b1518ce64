/** Makes untrusted text safe for a status, an Event or a terminal: no control characters, and a bounded length. */
export function oneLine(text: string, maxLength = 1000): string {
  const cut = text.length > maxLength ? `${text.slice(0, maxLength - 3)}...` : text;
  // The API server replaces half of a surrogate pair, so the stored status would never equal the one we computed.
  return cut.replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]+/gu, ' ').trim();
}

/** "a, b, c and 4 more" */
export function someOf(names: string[], most = 5): string {
  const shown = names.slice(0, most).join(', ');
  return names.length > most ? `${shown} and ${names.length - most} more` : shown;
}

/** Brings a time that was computed from outside data into the range that `timestamp` can print. */
export function withinCalendar(time: number): number {
  return Math.max(0, Math.min(time, Date.UTC(9999)));
}

/** RFC 3339 in whole seconds, as the API server stores times. */
export function timestamp(time: number): string {
  return new Date(time).toISOString().replace(/\.\d+Z$/, 'Z');
}
