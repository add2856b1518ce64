import * as z from 'zod';
import { BACKUP_PREFIX, MANAGED } from '../../api/names.ts';
import { ClusterRecord } from '../../api/record.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { Identified } from '../../kube/objects/metadata.ts';
import { manifest, Secrets, ServiceAccounts, type Ref } from '../../kube/objects/resources.ts';
import { digest } from '../../util/digest.ts';
import { canonicalJson } from '../../util/json.ts';
import { base64, jsonText } from '../../util/schemas.ts';
import { SecretObject, type Workloads } from './workloads.ts';

const Backup = z.object({
  /** The cluster's namespace/name. */
  cluster: z.string(),
  record: ClusterRecord,
  cloudToken: z.string().optional(),
  /** Machines that may be running and that we cannot end. An alert names them for as long as this is set. */
  left: z.object({ machines: z.array(z.string()), cause: z.string() }).optional(),
});
export type Backup = z.infer<typeof Backup>;
export type MachinesLeft = NonNullable<Backup['left']>;
export type BackupID = { cluster: string; record: Pick<ClusterRecord, 'infraID'> };

const FILE = 'backup.json';
const StoredBackup = jsonText(Backup);

/** An earlier cluster of the same name has a backup of its own. */
export function backupName({ cluster, record }: BackupID): string {
  return prefixOf(cluster) + digest(record.infraID ?? '', 8);
}

/** The subject of the cluster's cloud tokens, where the management cluster issues them. It outlives the cluster too. */
export function cloudAccount(namespace: string, id: BackupID): { namespace: string; name: string } {
  return { namespace, name: backupName(id) };
}

function prefixOf(cluster: string): string {
  return `${BACKUP_PREFIX}${digest(cluster, 16)}-`;
}

/**
 * A copy of each cluster's record and cloud token, in a Secret in the operator's namespace. The originals live
 * beside the cluster, and can be deleted with it while its machines still run.
 */
export class Backups {
  readonly #client: KubeClient;
  readonly #secrets: Workloads['Secret'];
  readonly #namespace: string;

  constructor(client: KubeClient, secrets: Workloads['Secret'], namespace: string) {
    this.#client = client;
    this.#secrets = secrets;
    this.#namespace = namespace;
  }

  named(name: string): Backup | undefined {
    return read(this.#secrets.get({ namespace: this.#namespace, name }));
  }

  /** Of every cluster, or of those that have had this namespace/name. */
  all(cluster?: string): Backup[] {
    const prefix = cluster === undefined ? BACKUP_PREFIX : prefixOf(cluster);
    return this.#secrets
      .values()
      .filter(({ metadata }) => metadata.namespace === this.#namespace && metadata.name.startsWith(prefix))
      .flatMap((secret) => read(secret) ?? []);
  }

  /** From the API server, since the watch may still show a backup that `release` has deleted. */
  async readLive(id: BackupID): Promise<Backup | undefined> {
    return read(await this.#client.get(Secrets, this.#ref(id), SecretObject));
  }

  /** Writes only a change. Without a token, the stored one stays. */
  async store(backup: Backup): Promise<void> {
    const ref = this.#ref(backup);
    const stored = this.#secrets.get(ref);
    const text = canonicalJson({ ...backup, cloudToken: backup.cloudToken ?? read(stored)?.cloudToken });
    if (stored?.data[FILE] === text) return;
    const secret = manifest(Secrets, { ...ref, labels: MANAGED }, { data: { [FILE]: base64(text) } });
    this.#secrets.accept(await this.#client.apply(secret));
  }

  async remove(id: BackupID): Promise<void> {
    const account = cloudAccount(this.#namespace, id);
    if (await this.#client.get(ServiceAccounts, account, Identified))
      await this.#client.delete(ServiceAccounts, account);
    // With the RBAC of version 0.1.0 there is no backup, and the attempt to delete one would be refused.
    if (await this.readLive(id)) await this.#client.delete(Secrets, this.#ref(id));
  }

  #ref(id: BackupID): Ref {
    return { namespace: this.#namespace, name: backupName(id) };
  }
}

function read(secret: SecretObject | undefined): Backup | undefined {
  return secret && StoredBackup.safeParse(secret.data[FILE]).data;
}
