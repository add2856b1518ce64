import * as z from 'zod';
import { GateValue } from './autoprovisioner.ts';
import { Schedule } from './limits.ts';
import { Settings } from './settings.ts';

export const KarpenterVersion = z.object({
  image: z.string(),
  /** A digest of the CRDs that go with the image. */
  crds: z.string(),
  /** The operator's own image, for a provider that runs it as Karpenter's sidecar. */
  sidecarImage: z.string().optional(),
  /** Which of the platform's conventions the pod follows. Absent for the first ones. */
  podRevision: z.int().optional(),
});
export type KarpenterVersion = z.infer<typeof KarpenterVersion>;

/** Stored on the object that has our finalizer. It is enough to pause, drain or delete without any policy. */
export const ClusterRecord = z.object({
  format: z.literal(1),
  provider: z.string(),
  /** The id that the cluster's machines are tagged with, even if the cluster would now get another. */
  infraID: z.string().optional(),
  /** The uid of the hosted cluster's object, which tells it from a later cluster with the same name. */
  uid: z.string().optional(),
  /** Where the platform says that the machines run. Absent where the settings say it. */
  region: z.string().optional(),
  /** The guest's address, and a digest of its CA, where only these identify a cluster that was restored. */
  endpoint: z.string().optional(),
  authority: z.string().optional(),
  /** The record was rebuilt for nodes that were found without one, and no source has given an order since. */
  recovered: z.boolean().optional(),
  /** When the record was made. It tells this installation from a later one on the same cluster. */
  since: z.string().optional(),
  gate: GateValue,
  /** Sources whose gate value false, or whose whenDisabled: Drain, does not start a drain even when it wins. */
  overruled: z.array(z.string()),
  overruledDrains: z.array(z.string()).optional(),
  /** Ids of the orders to hibernate that apply to the cluster, and of those that do not count even when they win. */
  hibernationOrders: z.array(z.string()).optional(),
  overruledHibernations: z.array(z.string()).optional(),
  /** Set once machines have been launched past the launch gate. Karpenter is stopped until an admin acknowledges it. */
  bypass: z.object({ code: z.string(), message: z.string() }).optional(),
  /** A digest of the cluster's labels. */
  labels: z.string().optional(),
  /** The last settings that worked, with variables filled in. */
  // Merging can give more schedules than one source may have.
  settings: Settings.extend({ schedules: z.array(Schedule).optional() }),
  /** A change that new machines needed at once. It replaces no node until the cluster has its turn. */
  heldRollout: z.object({ target: z.string(), changes: z.array(z.string()) }).optional(),
  /** Absent until Karpenter is first started; until then it has launched nothing. */
  karpenter: KarpenterVersion.optional(),
  /** When the cluster's deletion began. It lets us finish even if the cluster is then removed by force. */
  deletedAt: z.iso.datetime().optional(),
  /** When we began to end a deleted cluster's machines ourselves. */
  terminatingSince: z.string().optional(),
  /** Removal has begun, and is finished before anything else. */
  removing: z.boolean().optional(),
});
export type ClusterRecord = z.infer<typeof ClusterRecord>;
