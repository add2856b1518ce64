image: autoprovision:0.1.0
args: []
monitoring: false
replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 256Mi
env: []
imagePullSecrets: []
nodeSelector: {}
tolerations: []
