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
  /** When we began to end a deleted cluster's machines ourselves. */
  terminatingSince: z.string().optional(),
  /** Removal has begun, and is finished before anything else. */
  removing: z.boolean().optional(),
});
export type ClusterRecord = z.infer<typeof ClusterRecord>;
