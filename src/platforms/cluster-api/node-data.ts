// Turns the worker userdata that Cluster API generates into userdata for a Karpenter node. Pure.
import { UserDataError } from '../../bootstrap/errors.ts';
import { register } from '../../bootstrap/kubeadm.ts';
import { readUserData } from '../../bootstrap/userdata.ts';
import type { Bootstrap, Reserves, ShimRequest } from '../../contracts/bootstrap.ts';
import { ConditionError } from '../../contracts/condition-error.ts';
import { digest } from '../../util/digest.ts';
import { UNREGISTERED_TAINT } from '../shared/shims.ts';
import { nodeReserves } from './reserves.ts';
import type { Token } from './tokens.ts';

/** Cluster API removes this taint only from the nodes of its own Machines, so ours must not have it. */
const UNINITIALIZED_TAINT = 'node.cluster.x-k8s.io/uninitialized';

export interface Generated {
  /** The MachinePool, its KubeadmConfig and the data Secret all have this name. */
  name: string;
  data: string;
  version: string;
}

export function nodeBootstrap(
  { name, data, version }: Generated,
  request: ShimRequest,
  token: Token,
  clusterWide: Reserves = {},
): Bootstrap {
  if (request.version !== undefined) {
    const message = "on Cluster API a node's version is that of its image, and cannot be pinned";
    throw new ConditionError('UnknownRelease', message);
  }
  if (request.profile !== undefined)
    throw new ConditionError('UnknownProfile', 'Cluster API has no profiles');
  try {
    const generated = readUserData(data);
    const userData = register(generated, {
      token: token.value,
      taints: [UNREGISTERED_TAINT],
      withoutTaints: [UNINITIALIZED_TAINT],
      kubelet: { name: 'autoprovision', config: { ...request.kubelet, serverTLSBootstrap: true } },
    });
    return {
      userData: userData.text(),
      // The name is a digest of the config. Neither our output nor Cluster API's counts, since either can be
      // rendered again, a little differently, with no change by anyone.
      stamp: digest([name, request.kubelet], 32),
      tokenExpiresAt: token.expiresAt,
      renewAt: token.renewAt,
      reserves: nodeReserves(generated, clusterWide),
      imageIDs: [],
      version: version.replace(/^v/, ''),
      skew: undefined,
    };
  } catch (error) {
    if (!(error instanceof UserDataError)) throw error;
    throw new ConditionError(
      'ShimInvalid',
      `the data of KubeadmConfig ${name} cannot be used: ${error.message}`,
    );
  }
}
