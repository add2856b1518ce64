groups:
  - name: autoprovision
    rules:
      - alert: AutoprovisionDown
        expr: absent(autoprovision_shards_held > 0)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of the operator is at work, so no new node joins any
            cluster.
          runbook: docs/operations.md#autoprovisiondown
      - alert: AutoprovisionShardUnowned
        expr: 0 < sum(autoprovision_shards_held) < max(autoprovision_shards)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A shard has no owner, so no new node joins its clusters.
          runbook: docs/operations.md#autoprovisionshardunowned
      - alert: AutoprovisionTokenExpiring
        expr: max by (hosted_cluster)
          (autoprovision_cluster_stalled_token_expiry_timestamp_seconds) -
          time() < 2 * 3600 and max by (hosted_cluster)
          (autoprovision_cluster_phase{phase=~"Pending|Active"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The token that new nodes of {{ $labels.hosted_cluster }} boot with has
            less than two hours left.
          runbook: docs/operations.md#autoprovisiontokenexpiring
      - alert: AutoprovisionCSRPending
        expr: max by (hosted_cluster) (autoprovision_cluster_oldest_pending_csr_seconds)
          > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A machine of {{ $labels.hosted_cluster }} has waited ten minutes for a
            certificate.
          runbook: docs/operations.md#autoprovisioncsrpending
      - alert: AutoprovisionMachinesNotJoining
        expr: max by (hosted_cluster)
          (max_over_time(autoprovision_cluster_oldest_unjoined_machine_seconds[20m]))
          > 720 or (max by (hosted_cluster)
          (max_over_time(autoprovision_cluster_node_classes_failing[10m])) and
          max by (hosted_cluster)
          (max_over_time(ALERTS{alertname="AutoprovisionMachinesNotJoining",alertstate="firing"}[1h])))
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Machines of {{ $labels.hosted_cluster }} are launched, and do not
            become nodes.
          runbook: docs/operations.md#autoprovisionmachinesnotjoining
      - alert: AutoprovisionGateBypassed
        expr: max by (hosted_cluster)
          (autoprovision_cluster_condition_failing{reason="GateBypassed"})
        for: 0m
        labels:
          severity: critical
        annotations:
          summary: Somebody in {{ $labels.hosted_cluster }} launched machines past its
            limits or rules, so its Karpenter is stopped.
          runbook: docs/operations.md#autoprovisiongatebypassed
      - alert: AutoprovisionOverLimit
        expr: max by (hosted_cluster)
          (autoprovision_cluster_condition_failing{reason="OverLimit"})
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.hosted_cluster }} has had more machines than its limits
            allow for two hours."
          runbook: docs/operations.md#autoprovisionoverlimit
      - alert: AutoprovisionClusterNotReady
        expr: max by (hosted_cluster) (autoprovision_cluster_ready) == 0 and max by
          (hosted_cluster)
          (autoprovision_cluster_phase{phase=~"Pending|Active"}) unless max by
          (hosted_cluster)
          (autoprovision_cluster_condition_failing{reason="PlatformPaused"})
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.hosted_cluster }} should have a working Karpenter, and is
            not Ready."
          runbook: docs/operations.md#autoprovisionclusternotready
      - alert: AutoprovisionDeletionStuck
        expr: max by (hosted_cluster) (autoprovision_cluster_phase{phase=~"Deleting"})
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The deletion of {{ $labels.hosted_cluster }} is still waiting for its
            machines.
          runbook: docs/operations.md#autoprovisiondeletionstuck
      - alert: AutoprovisionDrainStuck
        expr: max by (hosted_cluster) (autoprovision_cluster_phase{phase=~"Draining"})
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.hosted_cluster }} has been draining for two hours."
          runbook: docs/operations.md#autoprovisiondrainstuck
      - alert: AutoprovisionClusterAbandoned
        expr: max by (hosted_cluster) (autoprovision_cluster_abandoned)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.hosted_cluster }} went without a deletion, and its machines
            may still be running."
          runbook: docs/operations.md#autoprovisionclusterabandoned
      - alert: AutoprovisionMachinesLeft
        expr: max by (hosted_cluster, infra_id, machines, secret)
          (autoprovision_machines_left)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Machines of {{ $labels.hosted_cluster }} may be running, and the
            operator cannot end them: {{ $labels.machines }}."
          runbook: docs/operations.md#autoprovisionmachinesleft
      - alert: AutoprovisionUpgradeHalted
        expr: count(autoprovision_cluster_condition_failing{reason="UpgradeHalted"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A Karpenter upgrade failed, and the other clusters are waiting.
          runbook: docs/operations.md#autoprovisionupgradehalted
      - alert: AutoprovisionRolloutHalted
        expr: max by (hosted_cluster)
          (autoprovision_cluster_condition_failing{reason="RolloutFailed"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A change of what nodes run failed in {{ $labels.hosted_cluster }}, and
            no other cluster takes it.
          runbook: docs/operations.md#autoprovisionrollouthalted
      - alert: AutoprovisionPolicyInvalid
        expr: max by (policy) (autoprovision_policy_valid) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Policy {{ $labels.policy }} is invalid, so its clusters keep their last
            settings.
          runbook: docs/operations.md#autoprovisionpolicyinvalid
      - alert: AutoprovisionWatchFailing
        expr: sum by (resource) (autoprovision_watches_failing) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The operator cannot follow {{ $labels.resource }} on some API server.
          runbook: docs/operations.md#autoprovisionwatchfailing
      - alert: AutoprovisionCloudCallsFailing
        expr: sum by (action)
          (rate(autoprovision_cloud_calls_total{result="error"}[10m])) > 0.5 *
          sum by (action) (rate(autoprovision_cloud_calls_total[10m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Most {{ $labels.action }} calls to the cloud fail.
          runbook: docs/operations.md#autoprovisioncloudcallsfailing
      - alert: AutoprovisionUnleashSilent
        expr: max(autoprovision_unleash_silence_seconds) > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Unleash does not answer, so a change of its flag has no effect.
          runbook: docs/operations.md#autoprovisionunleashsilent
