/** The API server answered, and refused. */
export class ApiError extends Error {
  readonly code: number;
  /** How long the server asked us to wait. */
  readonly retryAfterMs: number;

  constructor(code: number, message: string, retryAfterMs = 0) {
    super(message);
    this.name = 'ApiError';
    this.code = code;
    this.retryAfterMs = retryAfterMs;
  }
}

export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof ApiError && codes.includes(error.code);
}

export function isConflict(error: unknown): boolean {
  return hasCode(error, 409);
}

/** Resolves to undefined where the request fails with one of these status codes. */
export async function ignoring<T>(codes: number[], request: Promise<T>): Promise<T | undefined> {
  try {
    return await request;
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}
