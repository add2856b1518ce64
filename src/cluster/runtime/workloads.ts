import * as z from 'zod';
import { ANNOTATIONS, MANAGED, MANAGED_SELECTOR } from '../../api/names.ts';
import type { KubeClient } from '../../kube/client/client.ts';
import { Conditions, Identified, Identity } from '../../kube/objects/metadata.ts';
import {
  ConfigMaps,
  Deployments,
  refOf,
  Secrets,
  ServiceAccounts,
  type Ref,
  type Resource,
} from '../../kube/objects/resources.ts';
import { Applier, type Watched } from '../../kube/runtime/apply.ts';
import { Cache } from '../../kube/runtime/cache.ts';
import { Base64Text } from '../../util/schemas.ts';

export const DeploymentObject = z.object({
  metadata: Identity.extend({ generation: z.number() }),
  spec: z.object({ replicas: z.number() }),
  status: z
    .object({
      observedGeneration: z.number().default(0),
      replicas: z.number().default(0),
      updatedReplicas: z.number().default(0),
      availableReplicas: z.number().default(0),
      conditions: Conditions,
    })
    .prefault({}),
});
export type DeploymentObject = z.infer<typeof DeploymentObject>;

export const SecretObject = z.object({
  metadata: Identity.extend({
    annotations: z.object({ [ANNOTATIONS.tokens]: z.string().optional() }).default({}),
  }),
  data: z.record(z.string(), Base64Text).default({}),
});
export type SecretObject = z.infer<typeof SecretObject>;

export function ourApplier(client: KubeClient, watched: Record<string, Watched>): Applier {
  return new Applier(client, { labels: MANAGED, digestAnnotation: ANNOTATIONS.applied, watched });
}

/** What the operator has created on the management cluster, by kind. */
export function watchWorkloads(
  client: KubeClient,
  onChange: (object: Ref) => void,
  onHealth: () => void,
): Workloads {
  const watch = <T extends Identified>(
    resource: Resource,
    schema: z.ZodType<T>,
    metadataOnly = false,
  ): Cache<T> =>
    new Cache(client, {
      resource,
      schema,
      metadataOnly,
      labelSelector: MANAGED_SELECTOR,
      onHealth,
      onChange: (_now, _before, key) => onChange(refOf(key)),
    });
  return {
    Deployment: watch(Deployments, DeploymentObject),
    Secret: watch(Secrets, SecretObject),
    ServiceAccount: watch(ServiceAccounts, Identified, true),
    ConfigMap: watch(ConfigMaps, Identified, true),
  };
}

export type Workloads = {
  Deployment: Cache<DeploymentObject>;
  Secret: Cache<SecretObject>;
  ServiceAccount: Cache<Identified>;
  ConfigMap: Cache<Identified>;
};
