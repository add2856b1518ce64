# Every gate that the operator knows. The stage is Alpha, Beta, GA or Deprecated.
# A locked gate cannot be set to anything but its default.
gates:
  - name: Autoprovision
    stage: Alpha
    default: false
    locked: false
    description: Runs a Karpenter for the hosted cluster, and lets its machines join as nodes.
