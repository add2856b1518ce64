import { NODE_ACCESS_ARGS } from '../nodes/api-server.ts';

export interface ApiServerSettings {
  server: string;
  etcdUrl: string;
  /** Keeps clusters that share an etcd apart. */
  id: string;
  issuerUrl: string;
  reachesNodes: boolean;
}

/** The files that these name are in the server's working folder. */
export function apiServerArgs({ server, etcdUrl, id, issuerUrl, reachesNodes }: ApiServerSettings): string[] {
  const { hostname, port } = new URL(server);
  return [
    `--etcd-servers=${etcdUrl}`,
    `--etcd-prefix=/${id}`,
    `--bind-address=${hostname}`,
    '--advertise-address=127.0.0.1',
    '--endpoint-reconciler-type=none',
    `--secure-port=${port}`,
    '--service-cluster-ip-range=172.30.0.0/16',
    '--tls-cert-file=serving.crt',
    '--tls-private-key-file=serving.key',
    '--client-ca-file=client-cas.crt',
    `--service-account-issuer=${issuerUrl}`,
    '--service-account-key-file=tokens.key',
    '--service-account-signing-key-file=tokens.key',
    '--authorization-mode=Node,RBAC',
    // OpenShift turns the second on, and it asks for rights that other clusters do not.
    '--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement',
    // Both wait on controllers that do not run here.
    '--disable-admission-plugins=ServiceAccount,TaintNodesByCondition',
    '--audit-policy-file=audit-policy.json',
    '--audit-log-path=audit.log',
    '--enable-priority-and-fairness=false',
    '--max-requests-inflight=0',
    '--max-mutating-requests-inflight=0',
    '--profiling=false',
    // Streamed lists need progress reports that etcd 3.4.16 cannot give.
    '--feature-gates=WatchList=false',
    ...(reachesNodes ? NODE_ACCESS_ARGS : []),
  ];
}
