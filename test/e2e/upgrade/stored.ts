// Reads what the operator has stored. The names are spelt out, so that renaming one in src/ fails the test.
import * as z from 'zod';
import type { KubeClient } from '../../../src/kube/client/client.ts';
import { resource, type Resource } from '../../../src/kube/objects/resources.ts';

const PREFIX = 'autoprovision.dev/';
/** A digest of a manifest, which a new version may write differently. */
const APPLIED = `${PREFIX}applied`;
/** Describes Karpenter's current tokens, which a new version may replace with ones of another lifetime. */
const TOKENS = `${PREFIX}tokens`;

export const MANAGEMENT_KINDS = [
  resource('v1', 'Namespace'),
  resource('v1', 'ConfigMap'),
  resource('v1', 'Secret'),
  resource('v1', 'ServiceAccount'),
  resource('apps/v1', 'Deployment'),
  resource('autoprovision.dev/v1alpha1', 'Autoprovisioner'),
  resource('autoprovision.dev/v1alpha1', 'AutoprovisionPolicy'),
  resource('hypershift.openshift.io/v1beta1', 'HostedCluster'),
  resource('hypershift.openshift.io/v1beta1', 'HostedControlPlane'),
  resource('hypershift.openshift.io/v1beta1', 'NodePool'),
  resource('cluster.x-k8s.io/v1beta2', 'MachinePool'),
  resource('bootstrap.cluster.x-k8s.io/v1beta2', 'KubeadmConfig'),
];
export const GUEST_KINDS = [
  resource('v1', 'Secret'),
  resource('v1', 'ServiceAccount'),
  resource('karpenter.k8s.aws/v1', 'EC2NodeClass'),
  resource('karpenter.sh/v1', 'NodeClaim'),
];
/** A change to the spec of one of these replaces nodes, restarts Karpenter, or loses what an admin wrote. */
const SPEC_MATTERS = [
  'Autoprovisioner',
  'AutoprovisionPolicy',
  'EC2NodeClass',
  'KubeadmConfig',
  'NodePool',
  'Deployment',
];

const Strings = z.record(z.string(), z.string()).default({});
const AnyObject = z.object({
  metadata: z.object({
    namespace: z.string().default(''),
    name: z.string(),
    uid: z.string(),
    labels: Strings,
    annotations: Strings,
    finalizers: z.array(z.string()).default([]),
  }),
  spec: z.unknown().optional(),
});

export interface StoredObject {
  uid: string;
  /** JSON is parsed, so that a comparison can allow new fields. */
  annotations: Record<string, unknown>;
  finalizers: Record<string, true>;
  spec?: unknown;
}

export function objectKey(
  kind: string,
  { namespace = '', name }: { namespace?: string; name: string },
): string {
  return `${kind} ${namespace}/${name}`;
}

/** Every object of these kinds that the operator owns or has marked, by `objectKey`. */
export async function readStored(
  client: KubeClient,
  kinds: Resource[],
): Promise<Record<string, StoredObject>> {
  const stored: Record<string, StoredObject> = {};
  for (const each of kinds) {
    for (const { metadata, spec } of await client.list(each, AnyObject)) {
      const annotations = Object.entries(metadata.annotations).filter(
        ([key]) => key.startsWith(PREFIX) && key !== APPLIED,
      );
      const finalizers = metadata.finalizers.filter((name) => name.startsWith(PREFIX));
      const isOwned =
        each.apiVersion.startsWith(PREFIX) ||
        each.kind === 'NodeClaim' ||
        metadata.labels['app.kubernetes.io/managed-by'] === 'autoprovision';
      if (!isOwned && annotations.length + finalizers.length === 0) continue;
      stored[objectKey(each.kind, metadata)] = {
        uid: metadata.uid,
        annotations: Object.fromEntries(
          annotations.map(([key, text]) => [key, key === TOKENS || parsed(text)]),
        ),
        finalizers: Object.fromEntries(finalizers.map((name) => [name, true])),
        ...(SPEC_MATTERS.includes(each.kind) && { spec }),
      };
    }
  }
  return stored;
}

function parsed(text: string): unknown {
  return text.startsWith('{') ? JSON.parse(text) : text;
}
