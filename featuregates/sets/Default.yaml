# Leaves every gate at the default that gates.yaml gives it.
featureGates: {}
