import * as z from 'zod';
import { GateValue } from './autoprovisioner.ts';
import { Settings } from './settings.ts';

export const KarpenterVersion = z.object({
  image: z.string(),
  /** A digest of the CRDs that go with the image. */
  crds: z.string(),
  /** Of our own binary, where the provider runs it beside Karpenter. */
  sidecarImage: z.string().optional(),
});
export type KarpenterVersion = z.infer<typeof KarpenterVersion>;

/** Stored beside the finalizer: enough to pause, drain or delete a cluster whose policy is gone. */
export const ClusterRecord = z.object({
  format: z.literal(1),
  provider: z.string(),
  /** The tag that the cluster's machines carry, whatever it would be called now. */
  infraID: z.string().optional(),
  /** Of the cluster's object. A later cluster with the same name has another. */
  uid: z.string().optional(),
  /** Where the platform says that the machines run. Absent where the settings say it. */
  region: z.string().optional(),
  /** The guest's address, and a digest of its CA, where only these identify a cluster that was restored. */
  endpoint: z.string().optional(),
  authority: z.string().optional(),
  /** It was rebuilt for nodes that were found without a record, and no order has been given since. */
  recovered: z.boolean().optional(),
  gate: GateValue,
  /** Sources whose "false", and whose "Drain", is no order to drain even when it wins. */
  overruled: z.array(z.string()),
  overruledDrains: z.array(z.string()).optional(),
  /** A digest of the cluster's labels. */
  labels: z.string().optional(),
  /** The last that worked, with variables filled in. */
  settings: Settings,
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
