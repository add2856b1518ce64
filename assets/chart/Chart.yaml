apiVersion: v2
name: autoprovision
description: Gives each hosted Kubernetes cluster its own Karpenter, behind a feature gate
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
