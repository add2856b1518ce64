# Turns on the gates that are ready to try, for every hosted cluster.
featureGates:
  Autoprovision: true
