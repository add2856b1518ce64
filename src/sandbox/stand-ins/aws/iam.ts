import { randomBytes, type KeyObject } from 'node:crypto';
import { decodeJwt, errors, jwtVerify } from 'jose';

/** An error as AWS reports it. */
export class AwsError extends Error {
  readonly code: string;
  readonly status: number;

  constructor(code: string, message: string, status = 400) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

export interface Issuer {
  url: string;
  key: KeyObject;
  /** What its OpenID Connect provider is registered for. Default: HyperShift's. */
  audience?: string;
  /** Default: Karpenter's account in a guest. */
  subject?: string;
}

export interface Session {
  roleARN: string;
  account: string;
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken: string;
  expiration: Date;
}

export const TRUSTED_SUBJECT = 'system:serviceaccount:kube-system:karpenter';

/** Roles, the clusters that they trust, and the credentials issued for them. */
export class Iam {
  /** The lifetime of the credentials issued from now on. */
  sessionMs = 60 * 60 * 1000;
  readonly #issuers = new Map<string, Issuer>();
  readonly #roles = new Map<string, Set<string>>();
  readonly #sessions = new Map<string, Session>();

  addIssuer(issuer: Issuer): void {
    this.#issuers.set(issuer.url, issuer);
  }

  /** Creates the role if need be, and lets that cluster's Karpenter account assume it. */
  trust(roleARN: string, issuer: Issuer): void {
    this.addIssuer(issuer);
    this.#roles.set(
      roleARN,
      (this.#roles.get(roleARN) ?? new Set<string>()).add(
        `${issuer.url} ${issuer.subject ?? TRUSTED_SUBJECT}`,
      ),
    );
  }

  /** Credentials that were issued to it go on working. */
  distrust(roleARN: string, issuer: Issuer): void {
    this.#roles.get(roleARN)?.delete(`${issuer.url} ${issuer.subject ?? TRUSTED_SUBJECT}`);
  }

  /** Credentials already issued for it stop working too. */
  deleteRole(roleARN: string): void {
    this.#roles.delete(roleARN);
  }

  async assumeRole(roleARN: string, token: string): Promise<Session> {
    const { iss = '', sub } = await this.#verify(token);
    // AWS does not tell a missing role from one that trusts someone else.
    if (!this.#roles.get(roleARN)?.has(`${iss} ${sub ?? ''}`)) {
      throw new AwsError('AccessDenied', 'Not authorized to perform sts:AssumeRoleWithWebIdentity', 403);
    }
    const session = {
      roleARN,
      account: roleARN.split(':')[4] ?? '',
      accessKeyId: `ASIA${randomBytes(8).toString('hex').toUpperCase()}`,
      secretAccessKey: randomBytes(30).toString('base64'),
      sessionToken: randomBytes(48).toString('base64'),
      expiration: new Date(Date.now() + this.sessionMs),
    };
    this.#sessions.set(session.accessKeyId, session);
    return session;
  }

  authenticate(accessKeyId: string, sessionToken: unknown): Session {
    const session = this.#sessions.get(accessKeyId);
    if (!session || session.sessionToken !== sessionToken || !this.#roles.has(session.roleARN)) {
      throw new AwsError('AuthFailure', 'The access credentials could not be validated', 401);
    }
    if (session.expiration < new Date()) throw new AwsError('RequestExpired', 'Request has expired');
    return session;
  }

  async #verify(token: string): Promise<{ iss?: string; sub?: string }> {
    try {
      const { key, audience = 'openshift' } = this.#issuers.get(decodeJwt(token).iss ?? '') ?? {};
      if (!key) throw new Error('the account has no OpenID Connect provider for its issuer');
      return (await jwtVerify(token, key, { audience })).payload;
    } catch (error) {
      if (error instanceof errors.JWTExpired) {
        const times = `current date/time ${Math.floor(Date.now() / 1000)}, expiration ${error.payload.exp ?? 0}`;
        throw new AwsError('ExpiredTokenException', `Token expired: ${times}`);
      }
      throw new AwsError('InvalidIdentityToken', `The web identity token is not valid: ${String(error)}`);
    }
  }
}
