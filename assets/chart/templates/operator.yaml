apiVersion: "apiextensions.k8s.io/v1"
kind: "CustomResourceDefinition"
metadata:
  name: "autoprovisionpolicies.autoprovision.dev"
  annotations:
    argocd.argoproj.io/sync-options: "Prune=false,Delete=false"
    helm.sh/resource-policy: "keep"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  group: "autoprovision.dev"
  names:
    kind: "AutoprovisionPolicy"
    listKind: "AutoprovisionPolicyList"
    plural: "autoprovisionpolicies"
    singular: "autoprovisionpolicy"
    categories:
      - "autoprovision"
  scope: "Cluster"
  versions:
    - name: "v1alpha1"
      served: true
      storage: true
      additionalPrinterColumns:
        - name: "Priority"
          jsonPath: ".spec.priority"
          type: "integer"
        - name: "Enforce"
          jsonPath: ".spec.enforce"
          type: "boolean"
        - name: "Suspend"
          jsonPath: ".spec.suspend"
          type: "boolean"
        - name: "Valid"
          jsonPath: ".status.conditions[?(@.type==\"Valid\")].status"
          type: "string"
        - name: "Matched"
          jsonPath: ".status.matched"
          type: "integer"
        - name: "Ready"
          jsonPath: ".status.ready"
          type: "integer"
        - name: "Age"
          jsonPath: ".metadata.creationTimestamp"
          type: "date"
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: "object"
          description: "Sets the Autoprovision gate and its settings for the hosted clusters that it matches."
          properties:
            apiVersion:
              type: "string"
            kind:
              type: "string"
            metadata:
              type: "object"
            spec:
              type: "object"
              properties:
                namespaces:
                  description: "Namespaces of the hosted clusters; absent means all. A cluster's owner cannot change this match."
                  maxItems: 1000
                  type: "array"
                  items:
                    type: "string"
                    maxLength: 63
                selector:
                  description: "On the labels of the hosted cluster; absent means all."
                  type: "object"
                  properties:
                    matchLabels:
                      type: "object"
                      additionalProperties:
                        type: "string"
                    matchExpressions:
                      maxItems: 100
                      type: "array"
                      items:
                        type: "object"
                        properties:
                          key:
                            type: "string"
                            minLength: 1
                            maxLength: 317
                          operator:
                            type: "string"
                            enum:
                              - "In"
                              - "NotIn"
                              - "Exists"
                              - "DoesNotExist"
                          values:
                            maxItems: 1000
                            type: "array"
                            items:
                              type: "string"
                              maxLength: 63
                        required:
                          - "key"
                          - "operator"
                        x-kubernetes-validations:
                          - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            message: "In and NotIn need values; Exists and DoesNotExist take none"
                percent:
                  description: "The share of the matching clusters, by a stable hash. Raising it only adds clusters."
                  type: "integer"
                  minimum: 0
                  maximum: 100
                priority:
                  description: "Higher wins; ties go to the name that sorts first. Default: 0."
                  type: "integer"
                  minimum: -2147483648
                  maximum: 2147483647
                enforce:
                  description: "Beats overrides, and every policy that is not enforced."
                  type: "boolean"
                featureGates:
                  description: "Gate values, such as Autoprovision: true. Leave out for no opinion."
                  type: "object"
                  additionalProperties:
                    type: "boolean"
                suspend:
                  description: "The kill switch. True anywhere stops Karpenter, and neither drains nor removes anything."
                  type: "boolean"
                whenDisabled:
                  description: "What happens to nodes when a policy or override sets the gate to false. Default: Retain."
                  type: "string"
                  enum:
                    - "Retain"
                    - "Drain"
                aws:
                  description: "Settings of the aws provider."
                  type: "object"
                  properties:
                    roleARN:
                      description: "The role that Karpenter and the operator assume for the cluster. May use ${infraID}, ${name}, ${namespace} and ${accountID}."
                      type: "string"
                      maxLength: 1024
                      pattern: "^arn:aws[-a-z]*:iam::([0-9]{12}|\\$\\{accountID\\}):role\\/([-A-Za-z0-9+=,.@_/]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    instanceProfile:
                      description: "Filled into node classes that name none. Default: that of the cluster's NodePools."
                      type: "string"
                      maxLength: 1024
                      pattern: "^([-A-Za-z0-9+=,.@_]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    interruptionQueue:
                      description: "The name of an SQS queue with spot and maintenance notices. One queue for each cluster."
                      type: "string"
                      maxLength: 1024
                      pattern: "^([-A-Za-z0-9_]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    isolatedVPC:
                      description: "Keeps Karpenter from calling the Pricing and IAM APIs."
                      type: "boolean"
                    region:
                      description: "Cluster API only: where the nodes run."
                      type: "string"
                      maxLength: 32
                      pattern: "^[a-z]+(-[a-z0-9]+)+$"
                    imageIDs:
                      description: "Cluster API only: the nodes' images, one for each architecture."
                      minItems: 1
                      maxItems: 30
                      type: "array"
                      items:
                        type: "string"
                        pattern: "^ami-[0-9a-z]{1,32}$"
                    rootDeviceName:
                      description: "Cluster API only: the images' root device. Default: /dev/xvda."
                      type: "string"
                      pattern: "^\\/dev\\/[a-z0-9]{1,16}$"
                    subnetIDs:
                      description: "Cluster API only: filled into node classes that select no subnet."
                      minItems: 1
                      maxItems: 30
                      type: "array"
                      items:
                        type: "string"
                        pattern: "^subnet-[0-9a-z]{1,32}$"
                    securityGroupIDs:
                      description: "Cluster API only: filled into node classes that select no group."
                      minItems: 1
                      maxItems: 30
                      type: "array"
                      items:
                        type: "string"
                        pattern: "^sg-[0-9a-z]{1,32}$"
                    issuerURL:
                      description: "Cluster API only: the issuer of the guest's ServiceAccount tokens, for `autoprovision iam`."
                      type: "string"
                      maxLength: 255
                    allow:
                      description: "What a tenant may launch."
                      type: "object"
                      properties:
                        instanceTypes:
                          description: "Names in which * stands for any text, such as m6i.* or c*."
                          minItems: 1
                          maxItems: 50
                          type: "array"
                          items:
                            type: "string"
                            pattern: "^[-.a-z0-9*]{1,32}$"
                        capacityTypes:
                          description: "A capacity reservation counts as on-demand."
                          minItems: 1
                          maxItems: 2
                          type: "array"
                          items:
                            type: "string"
                            enum:
                              - "spot"
                              - "on-demand"
                        subnetIDs:
                          description: "A selector by tag must resolve to these alone."
                          minItems: 1
                          maxItems: 30
                          type: "array"
                          items:
                            type: "string"
                            pattern: "^subnet-[0-9a-z]{1,32}$"
                        securityGroupIDs:
                          description: "A selector by tag must resolve to these alone."
                          minItems: 1
                          maxItems: 30
                          type: "array"
                          items:
                            type: "string"
                            pattern: "^sg-[0-9a-z]{1,32}$"
                        instanceProfiles:
                          description: "By name, with the variables of roleARN. A node class may then not give a role."
                          minItems: 1
                          maxItems: 10
                          type: "array"
                          items:
                            type: "string"
                            maxLength: 1024
                            pattern: "^([-A-Za-z0-9+=,.@_]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                        publicIPs:
                          description: "False refuses public addresses."
                          type: "boolean"
                        maxVolumeSize:
                          description: "Of each disk that a machine is launched with."
                          type: "string"
                          pattern: "^[0-9]{1,9}(\\.[0-9]{1,3})?[MGT]i?$"
                azure:
                  description: "Settings of the azure provider."
                  type: "object"
                  properties:
                    tenantID:
                      description: "The Entra tenant of the identity."
                      type: "string"
                      pattern: "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
                    clientID:
                      description: "The identity that Karpenter and the operator use for the cluster."
                      type: "string"
                      pattern: "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
                    subscriptionID:
                      description: "Where the VMs run."
                      type: "string"
                      pattern: "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
                    location:
                      description: "Their region, such as westeurope."
                      type: "string"
                      pattern: "^[a-z0-9]{1,64}$"
                    nodeResourceGroup:
                      description: "Their resource group: one for each cluster. May use ${infraID}, ${name} and ${namespace}."
                      type: "string"
                      maxLength: 1024
                      pattern: "^([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    subnetID:
                      description: "The ARM id of their subnet, unless a node class names another. May use the same variables."
                      type: "string"
                      maxLength: 1024
                      pattern: "^\\/subscriptions\\/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\\/resource[Gg]roups\\/([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+\\/providers\\/Microsoft\\.Network\\/virtualNetworks\\/([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+\\/subnets\\/([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    sshPublicKey:
                      description: "For their admin user. Karpenter does not start without one."
                      type: "string"
                      maxLength: 4096
                      pattern: "^ssh-(rsa|ed25519) [A-Za-z0-9+/=]+( [ -~]*)?$"
                    nodeIdentities:
                      description: "The ARM ids of managed identities to give them. The only one of these settings that is optional."
                      minItems: 1
                      maxItems: 10
                      type: "array"
                      items:
                        type: "string"
                        maxLength: 1024
                        pattern: "^\\/subscriptions\\/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\\/resource[Gg]roups\\/[-A-Za-z0-9_.]+\\/providers\\/Microsoft\\.ManagedIdentity\\/userAssignedIdentities\\/[-A-Za-z0-9_.]+$"
                nodes:
                  description: "What the nodes run, and when they are replaced."
                  type: "object"
                  properties:
                    release:
                      description: "HyperShift only: pins nodes to a release image, or to a version in the cluster's history. Default: the newest completed."
                      type: "string"
                      maxLength: 512
                      pattern: "^[A-Za-z0-9][-A-Za-z0-9._:/@+]*$"
                    config:
                      description: "HyperShift only: ConfigMaps with extra machine config, in the hosted cluster's namespace."
                      maxItems: 9
                      type: "array"
                      items:
                        type: "object"
                        properties:
                          name:
                            type: "string"
                            maxLength: 253
                            pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                        required:
                          - "name"
                    profiles:
                      description: "HyperShift only: more machine config, by a name that a node class can choose it with."
                      type: "object"
                      additionalProperties:
                        type: "object"
                        properties:
                          config:
                            maxItems: 9
                            type: "array"
                            items:
                              type: "object"
                              properties:
                                name:
                                  type: "string"
                                  maxLength: 253
                                  pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                              required:
                                - "name"
                        required:
                          - "config"
                    maintenanceWindows:
                      description: "Outside these, only a tenant's own changes replace nodes. Default: any time."
                      maxItems: 20
                      type: "array"
                      items:
                        type: "object"
                        properties:
                          schedule:
                            type: "string"
                            maxLength: 128
                            pattern: "^[-*/,A-Za-z0-9#]+( [-*/,A-Za-z0-9#]+){4}$"
                            description: "When it begins, as a cron expression such as \"0 20 * * 1-5\"."
                          duration:
                            type: "string"
                            pattern: "^([0-9]{1,4}h([0-9]{1,2}m)?|[0-9]{1,5}m)$"
                            description: "How long it lasts, such as 11h or 1h30m."
                          timeZone:
                            description: "Such as Europe/Berlin. Default: UTC."
                            type: "string"
                            maxLength: 64
                        required:
                          - "schedule"
                          - "duration"
                limits:
                  description: "On all of Karpenter's machines together. An override can only lower one."
                  type: "object"
                  properties:
                    nodes:
                      description: "The number of machines."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                    cpu:
                      description: "Their vCPUs."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                    memory:
                      description: "Their memory, such as 1600Gi."
                      type: "string"
                      pattern: "^[0-9]{1,9}(\\.[0-9]{1,3})?[MGT]i?$"
                    gpus:
                      description: "Their GPUs."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                hibernate:
                  description: "True drains all of Karpenter's nodes, and launches none."
                  type: "boolean"
                schedules:
                  description: "While one is in force, its limits or its hibernate apply too."
                  maxItems: 20
                  type: "array"
                  items:
                    type: "object"
                    properties:
                      schedule:
                        type: "string"
                        maxLength: 128
                        pattern: "^[-*/,A-Za-z0-9#]+( [-*/,A-Za-z0-9#]+){4}$"
                        description: "When it begins, as a cron expression such as \"0 20 * * 1-5\"."
                      duration:
                        type: "string"
                        pattern: "^([0-9]{1,4}h([0-9]{1,2}m)?|[0-9]{1,5}m)$"
                        description: "How long it lasts, such as 11h or 1h30m."
                      timeZone:
                        description: "Such as Europe/Berlin. Default: UTC."
                        type: "string"
                        maxLength: 64
                      hibernate:
                        description: "Hibernates the cluster meanwhile."
                        type: "boolean"
                      limits:
                        description: "Apply meanwhile, where they are lower than the others."
                        type: "object"
                        properties:
                          nodes:
                            description: "The number of machines."
                            type: "integer"
                            minimum: 0
                            maximum: 1000000000
                          cpu:
                            description: "Their vCPUs."
                            type: "integer"
                            minimum: 0
                            maximum: 1000000000
                          memory:
                            description: "Their memory, such as 1600Gi."
                            type: "string"
                            pattern: "^[0-9]{1,9}(\\.[0-9]{1,3})?[MGT]i?$"
                          gpus:
                            description: "Their GPUs."
                            type: "integer"
                            minimum: 0
                            maximum: 1000000000
                    required:
                      - "schedule"
                      - "duration"
                provider:
                  description: "aws, azure or unbounded. Default: from the cluster's platform."
                  type: "string"
                  maxLength: 63
                tokenIssuer:
                  description: "Whose tokens the cloud trusts. With Management, a guest's admin holds no cloud credential. Default: Guest."
                  type: "string"
                  enum:
                    - "Guest"
                    - "Management"
                nodePools:
                  description: "Karpenter NodePools to keep in the guest."
                  maxItems: 20
                  type: "array"
                  items:
                    type: "object"
                    properties:
                      name:
                        type: "string"
                        maxLength: 63
                        pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                        description: "The NodePool's name."
                      spec:
                        description: "The spec of Karpenter's NodePool."
                        type: "object"
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                      - "name"
                karpenter:
                  description: "What runs on the management cluster."
                  type: "object"
                  properties:
                    image:
                      description: "Karpenter's image. Default: the version that the built-in CRDs are for. The unbounded provider has none."
                      type: "string"
                      maxLength: 512
                      pattern: "^[A-Za-z0-9][-A-Za-z0-9._:/@+]*$"
                    sidecarImage:
                      description: "The image of Azure's bootstrap server. Default: the operator's own, from AUTOPROVISION_IMAGE."
                      type: "string"
                      maxLength: 512
                      pattern: "^[A-Za-z0-9][-A-Za-z0-9._:/@+]*$"
                    crdsFrom:
                      description: "A ConfigMap in the operator's namespace with the CRDs for that image, installed instead of the built-in ones."
                      type: "string"
                      maxLength: 253
                      pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                    replicas:
                      description: "Default: 1, and 2 for the unbounded provider."
                      type: "integer"
                      minimum: 1
                      maximum: 5
                    resources:
                      description: "Of Karpenter's container."
                      type: "object"
                      properties:
                        requests:
                          type: "object"
                          additionalProperties:
                            anyOf:
                              - type: "integer"
                              - type: "string"
                            pattern: "^[0-9]+(\\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$"
                            x-kubernetes-int-or-string: true
                        limits:
                          type: "object"
                          additionalProperties:
                            anyOf:
                              - type: "integer"
                              - type: "string"
                            pattern: "^[0-9]+(\\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$"
                            x-kubernetes-int-or-string: true
                    env:
                      description: "Extra environment. It cannot replace the identity of the cluster or its credentials."
                      maxItems: 50
                      type: "array"
                      items:
                        type: "object"
                        properties:
                          name:
                            type: "string"
                            pattern: "^[A-Za-z_][A-Za-z0-9_]*$"
                          value:
                            type: "string"
                            maxLength: 4096
                        required:
                          - "name"
                          - "value"
                    trustedCA:
                      description: "A ConfigMap in the operator's namespace whose ca-bundle.crt Karpenter also trusts."
                      type: "string"
                      maxLength: 253
                      pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                    logLevel:
                      description: "Default: info."
                      type: "string"
                      enum:
                        - "debug"
                        - "info"
                        - "error"
                    featureGates:
                      description: "Karpenter's own feature gates."
                      type: "object"
                      additionalProperties:
                        type: "boolean"
                clusterAPI:
                  description: "Settings of the cluster-api platform."
                  type: "object"
                  properties:
                    template:
                      description: "A KubeadmConfigTemplate in the Cluster's namespace. May use ${name}."
                      type: "string"
                      maxLength: 253
                      pattern: "^([-.a-z0-9]|\\$\\{name\\})+$"
                    version:
                      description: "The Kubernetes version of the nodes' images. Default: that of the API server when the gate went on; on Azure, of the moment."
                      type: "string"
                      pattern: "^v[0-9]{1,4}\\.[0-9]{1,4}\\.[0-9]{1,4}$"
                payloadStore:
                  description: "Holds userdata that is above the cloud's limit."
                  type: "object"
                  properties:
                    url:
                      type: "string"
                      maxLength: 512
                      pattern: "^(https:\\/\\/[-.a-z0-9]+|http:\\/\\/127\\.0\\.0\\.1)(:[0-9]{1,5})?(\\/[a-z0-9][-.a-z0-9]*)?\\/?$"
                      description: "An S3-compatible bucket: https://bucket.host, or https://host/bucket."
                    region:
                      description: "The region that requests are signed for. Default: us-east-1."
                      type: "string"
                      pattern: "^[-a-z0-9]{1,32}$"
                    secret:
                      type: "string"
                      maxLength: 253
                      pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                      description: "A Secret in the operator's namespace, with accessKeyID and secretAccessKey."
                  required:
                    - "url"
                    - "secret"
              nullable: true
            status:
              type: "object"
              properties:
                observedGeneration:
                  type: "integer"
                matched:
                  description: "Hosted clusters that the policy applies to."
                  type: "integer"
                ready:
                  description: "Those of them that are Ready."
                  type: "integer"
                conditions:
                  description: "Valid is false, with the cause, while the policy is ignored."
                  type: "array"
                  items:
                    type: "object"
                    properties:
                      type:
                        type: "string"
                      status:
                        type: "string"
                        enum:
                          - "True"
                          - "False"
                          - "Unknown"
                      reason:
                        type: "string"
                      message:
                        type: "string"
                      observedGeneration:
                        type: "integer"
                      lastTransitionTime:
                        type: "string"
                        format: "date-time"
                    required:
                      - "type"
                      - "status"
                      - "reason"
                      - "message"
                      - "lastTransitionTime"
                  x-kubernetes-list-type: "map"
                  x-kubernetes-list-map-keys:
                    - "type"
---
apiVersion: "apiextensions.k8s.io/v1"
kind: "CustomResourceDefinition"
metadata:
  name: "autoprovisioners.autoprovision.dev"
  annotations:
    argocd.argoproj.io/sync-options: "Prune=false,Delete=false"
    helm.sh/resource-policy: "keep"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  group: "autoprovision.dev"
  names:
    kind: "Autoprovisioner"
    listKind: "AutoprovisionerList"
    plural: "autoprovisioners"
    singular: "autoprovisioner"
    categories:
      - "autoprovision"
  scope: "Namespaced"
  versions:
    - name: "v1alpha1"
      served: true
      storage: true
      additionalPrinterColumns:
        - name: "Phase"
          jsonPath: ".status.phase"
          type: "string"
        - name: "Ready"
          jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
          type: "string"
        - name: "Reason"
          jsonPath: ".status.conditions[?(@.type==\"Ready\")].reason"
          type: "string"
        - name: "Gate"
          jsonPath: ".status.gate.enabled"
          type: "boolean"
        - name: "Source"
          jsonPath: ".status.gate.source"
          type: "string"
        - name: "Nodes"
          jsonPath: ".status.nodes"
          type: "integer"
        - name: "Age"
          jsonPath: ".metadata.creationTimestamp"
          type: "date"
        - name: "vCPUs"
          jsonPath: ".status.vCPUs"
          type: "integer"
          priority: 1
        - name: "Karpenter"
          jsonPath: ".status.karpenterVersion"
          type: "string"
          priority: 1
        - name: "Node version"
          jsonPath: ".status.nodeVersion"
          type: "string"
          priority: 1
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: "object"
          description: "The override and the status of the hosted cluster with the same namespace and name."
          properties:
            apiVersion:
              type: "string"
            kind:
              type: "string"
            metadata:
              type: "object"
            spec:
              type: "object"
              properties:
                featureGates:
                  description: "Gate values, such as Autoprovision: true. Leave out for no opinion."
                  type: "object"
                  additionalProperties:
                    type: "boolean"
                suspend:
                  description: "The kill switch. True anywhere stops Karpenter, and neither drains nor removes anything."
                  type: "boolean"
                whenDisabled:
                  description: "What happens to nodes when a policy or override sets the gate to false. Default: Retain."
                  type: "string"
                  enum:
                    - "Retain"
                    - "Drain"
                aws:
                  description: "Settings of the aws provider."
                  type: "object"
                  properties:
                    roleARN:
                      description: "The role that Karpenter and the operator assume for the cluster. May use ${infraID}, ${name}, ${namespace} and ${accountID}."
                      type: "string"
                      maxLength: 1024
                      pattern: "^arn:aws[-a-z]*:iam::([0-9]{12}|\\$\\{accountID\\}):role\\/([-A-Za-z0-9+=,.@_/]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    instanceProfile:
                      description: "Filled into node classes that name none. Default: that of the cluster's NodePools."
                      type: "string"
                      maxLength: 1024
                      pattern: "^([-A-Za-z0-9+=,.@_]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    interruptionQueue:
                      description: "The name of an SQS queue with spot and maintenance notices. One queue for each cluster."
                      type: "string"
                      maxLength: 1024
                      pattern: "^([-A-Za-z0-9_]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    isolatedVPC:
                      description: "Keeps Karpenter from calling the Pricing and IAM APIs."
                      type: "boolean"
                    region:
                      description: "Cluster API only: where the nodes run."
                      type: "string"
                      maxLength: 32
                      pattern: "^[a-z]+(-[a-z0-9]+)+$"
                    imageIDs:
                      description: "Cluster API only: the nodes' images, one for each architecture."
                      minItems: 1
                      maxItems: 30
                      type: "array"
                      items:
                        type: "string"
                        pattern: "^ami-[0-9a-z]{1,32}$"
                    rootDeviceName:
                      description: "Cluster API only: the images' root device. Default: /dev/xvda."
                      type: "string"
                      pattern: "^\\/dev\\/[a-z0-9]{1,16}$"
                    subnetIDs:
                      description: "Cluster API only: filled into node classes that select no subnet."
                      minItems: 1
                      maxItems: 30
                      type: "array"
                      items:
                        type: "string"
                        pattern: "^subnet-[0-9a-z]{1,32}$"
                    securityGroupIDs:
                      description: "Cluster API only: filled into node classes that select no group."
                      minItems: 1
                      maxItems: 30
                      type: "array"
                      items:
                        type: "string"
                        pattern: "^sg-[0-9a-z]{1,32}$"
                    issuerURL:
                      description: "Cluster API only: the issuer of the guest's ServiceAccount tokens, for `autoprovision iam`."
                      type: "string"
                      maxLength: 255
                azure:
                  description: "Settings of the azure provider."
                  type: "object"
                  properties:
                    tenantID:
                      description: "The Entra tenant of the identity."
                      type: "string"
                      pattern: "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
                    clientID:
                      description: "The identity that Karpenter and the operator use for the cluster."
                      type: "string"
                      pattern: "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
                    subscriptionID:
                      description: "Where the VMs run."
                      type: "string"
                      pattern: "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
                    location:
                      description: "Their region, such as westeurope."
                      type: "string"
                      pattern: "^[a-z0-9]{1,64}$"
                    nodeResourceGroup:
                      description: "Their resource group: one for each cluster. May use ${infraID}, ${name} and ${namespace}."
                      type: "string"
                      maxLength: 1024
                      pattern: "^([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    subnetID:
                      description: "The ARM id of their subnet, unless a node class names another. May use the same variables."
                      type: "string"
                      maxLength: 1024
                      pattern: "^\\/subscriptions\\/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\\/resource[Gg]roups\\/([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+\\/providers\\/Microsoft\\.Network\\/virtualNetworks\\/([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+\\/subnets\\/([-A-Za-z0-9_.]|\\$\\{(infraID|name|namespace|accountID)\\})+$"
                    sshPublicKey:
                      description: "For their admin user. Karpenter does not start without one."
                      type: "string"
                      maxLength: 4096
                      pattern: "^ssh-(rsa|ed25519) [A-Za-z0-9+/=]+( [ -~]*)?$"
                    nodeIdentities:
                      description: "The ARM ids of managed identities to give them. The only one of these settings that is optional."
                      minItems: 1
                      maxItems: 10
                      type: "array"
                      items:
                        type: "string"
                        maxLength: 1024
                        pattern: "^\\/subscriptions\\/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\\/resource[Gg]roups\\/[-A-Za-z0-9_.]+\\/providers\\/Microsoft\\.ManagedIdentity\\/userAssignedIdentities\\/[-A-Za-z0-9_.]+$"
                nodes:
                  description: "What the nodes run, and when they are replaced."
                  type: "object"
                  properties:
                    release:
                      description: "HyperShift only: pins nodes to a release image, or to a version in the cluster's history. Default: the newest completed."
                      type: "string"
                      maxLength: 512
                      pattern: "^[A-Za-z0-9][-A-Za-z0-9._:/@+]*$"
                    config:
                      description: "HyperShift only: ConfigMaps with extra machine config, in the hosted cluster's namespace."
                      maxItems: 9
                      type: "array"
                      items:
                        type: "object"
                        properties:
                          name:
                            type: "string"
                            maxLength: 253
                            pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                        required:
                          - "name"
                    profiles:
                      description: "HyperShift only: more machine config, by a name that a node class can choose it with."
                      type: "object"
                      additionalProperties:
                        type: "object"
                        properties:
                          config:
                            maxItems: 9
                            type: "array"
                            items:
                              type: "object"
                              properties:
                                name:
                                  type: "string"
                                  maxLength: 253
                                  pattern: "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"
                              required:
                                - "name"
                        required:
                          - "config"
                    maintenanceWindows:
                      description: "Outside these, only a tenant's own changes replace nodes. Default: any time."
                      maxItems: 20
                      type: "array"
                      items:
                        type: "object"
                        properties:
                          schedule:
                            type: "string"
                            maxLength: 128
                            pattern: "^[-*/,A-Za-z0-9#]+( [-*/,A-Za-z0-9#]+){4}$"
                            description: "When it begins, as a cron expression such as \"0 20 * * 1-5\"."
                          duration:
                            type: "string"
                            pattern: "^([0-9]{1,4}h([0-9]{1,2}m)?|[0-9]{1,5}m)$"
                            description: "How long it lasts, such as 11h or 1h30m."
                          timeZone:
                            description: "Such as Europe/Berlin. Default: UTC."
                            type: "string"
                            maxLength: 64
                        required:
                          - "schedule"
                          - "duration"
                limits:
                  description: "On all of Karpenter's machines together. An override can only lower one."
                  type: "object"
                  properties:
                    nodes:
                      description: "The number of machines."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                    cpu:
                      description: "Their vCPUs."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                    memory:
                      description: "Their memory, such as 1600Gi."
                      type: "string"
                      pattern: "^[0-9]{1,9}(\\.[0-9]{1,3})?[MGT]i?$"
                    gpus:
                      description: "Their GPUs."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                hibernate:
                  description: "True drains all of Karpenter's nodes, and launches none."
                  type: "boolean"
                schedules:
                  description: "While one is in force, its limits or its hibernate apply too."
                  maxItems: 20
                  type: "array"
                  items:
                    type: "object"
                    properties:
                      schedule:
                        type: "string"
                        maxLength: 128
                        pattern: "^[-*/,A-Za-z0-9#]+( [-*/,A-Za-z0-9#]+){4}$"
                        description: "When it begins, as a cron expression such as \"0 20 * * 1-5\"."
                      duration:
                        type: "string"
                        pattern: "^([0-9]{1,4}h([0-9]{1,2}m)?|[0-9]{1,5}m)$"
                        description: "How long it lasts, such as 11h or 1h30m."
                      timeZone:
                        description: "Such as Europe/Berlin. Default: UTC."
                        type: "string"
                        maxLength: 64
                      hibernate:
                        description: "Hibernates the cluster meanwhile."
                        type: "boolean"
                      limits:
                        description: "Apply meanwhile, where they are lower than the others."
                        type: "object"
                        properties:
                          nodes:
                            description: "The number of machines."
                            type: "integer"
                            minimum: 0
                            maximum: 1000000000
                          cpu:
                            description: "Their vCPUs."
                            type: "integer"
                            minimum: 0
                            maximum: 1000000000
                          memory:
                            description: "Their memory, such as 1600Gi."
                            type: "string"
                            pattern: "^[0-9]{1,9}(\\.[0-9]{1,3})?[MGT]i?$"
                          gpus:
                            description: "Their GPUs."
                            type: "integer"
                            minimum: 0
                            maximum: 1000000000
                    required:
                      - "schedule"
                      - "duration"
              nullable: true
            status:
              type: "object"
              properties:
                observedGeneration:
                  type: "integer"
                phase:
                  type: "string"
                  enum:
                    - "Disabled"
                    - "Pending"
                    - "Active"
                    - "Paused"
                    - "Draining"
                    - "Deleting"
                gate:
                  description: "The value of the Autoprovision gate, and the source that decided it."
                  type: "object"
                  properties:
                    enabled:
                      type: "boolean"
                    source:
                      type: "string"
                      description: "default, feature-set, flag, unleash, policy/<name> or override."
                  required:
                    - "enabled"
                    - "source"
                operatorAnswers:
                  description: "The answers of the sources that are not objects."
                  type: "object"
                  properties:
                    featureSet:
                      type: "boolean"
                    flag:
                      type: "boolean"
                    unleash:
                      description: "none: it does not know the flag. silent: it has never answered for this cluster."
                      type: "string"
                      enum:
                        - "on"
                        - "off"
                        - "none"
                        - "silent"
                nodes:
                  description: "Registered nodes that Karpenter owns."
                  type: "integer"
                nodeClaims:
                  type: "integer"
                vCPUs:
                  description: "Of those nodes."
                  type: "integer"
                usage:
                  description: "Karpenter's machines, joined or not, by the cloud's record."
                  type: "object"
                  properties:
                    nodes:
                      type: "integer"
                    cpu:
                      type: "integer"
                    memory:
                      type: "string"
                    gpus:
                      type: "integer"
                    byType:
                      description: "The same for each instance type and capacity type. Past the largest 50, types count as \"other\"."
                      type: "array"
                      items:
                        type: "object"
                        properties:
                          nodes:
                            type: "integer"
                          cpu:
                            type: "integer"
                          memory:
                            type: "string"
                          gpus:
                            type: "integer"
                          instanceType:
                            type: "string"
                          capacityType:
                            type: "string"
                        required:
                          - "nodes"
                          - "cpu"
                          - "memory"
                          - "gpus"
                          - "instanceType"
                          - "capacityType"
                  required:
                    - "nodes"
                    - "cpu"
                    - "memory"
                    - "gpus"
                limits:
                  description: "The limits that are in force now."
                  type: "object"
                  properties:
                    nodes:
                      description: "The number of machines."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                    cpu:
                      description: "Their vCPUs."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                    memory:
                      description: "Their memory, such as 1600Gi."
                      type: "string"
                      pattern: "^[0-9]{1,9}(\\.[0-9]{1,3})?[MGT]i?$"
                    gpus:
                      description: "Their GPUs."
                      type: "integer"
                      minimum: 0
                      maximum: 1000000000
                karpenterVersion:
                  description: "The tag, or else the digest, of Karpenter's image."
                  type: "string"
                nodeVersion:
                  description: "The release that new nodes get, unless their class pins another."
                  type: "string"
                tokenExpiresAt:
                  description: "When the oldest token in any node class stops letting new nodes join."
                  type: "string"
                  format: "date-time"
                stalledTokenExpiresAt:
                  description: "Set while the platform gives node classes no new token: when the last one may expire."
                  type: "string"
                  format: "date-time"
                rollout:
                  description: "Set while a change replaces nodes, or waits to."
                  type: "object"
                  properties:
                    reason:
                      type: "string"
                      enum:
                        - "RolloutQueued"
                        - "OutsideWindow"
                        - "RolloutHalted"
                        - "NodesBeingReplaced"
                        - "RolloutFailed"
                      description: "The reason of the condition NodesUpToDate."
                    message:
                      type: "string"
                      description: "What the rollout waits for."
                    changes:
                      type: "array"
                      items:
                        type: "string"
                      description: "The settings that change. Empty for a change that the platform has made."
                    nodesLeft:
                      type: "integer"
                      description: "The nodes that are still to be replaced."
                    target:
                      description: "A digest of the change, which is the same in each cluster that gets it."
                      type: "string"
                    queuedAt:
                      description: "Since when the cluster has waited for its turn."
                      type: "string"
                      format: "date-time"
                  required:
                    - "reason"
                    - "message"
                    - "changes"
                    - "nodesLeft"
                nodeClasses:
                  description: "Whether each node class may launch machines."
                  type: "array"
                  items:
                    type: "object"
                    properties:
                      name:
                        type: "string"
                      launchesAllowed:
                        type: "boolean"
                      reason:
                        type: "string"
                        description: "Why launches are not allowed, or else what is wrong with the class."
                      message:
                        type: "string"
                      nodePools:
                        description: "The first ten NodePools that use the class."
                        type: "array"
                        items:
                          type: "string"
                      tokenExpiresAt:
                        description: "When the token in its userdata stops letting nodes join."
                        type: "string"
                        format: "date-time"
                      failedLaunches:
                        type: "integer"
                        description: "Launches in a row that did not become nodes."
                      lastFailedLaunchAt:
                        type: "string"
                        format: "date-time"
                        description: "When the last of them began."
                      trials:
                        type: "integer"
                        description: "Trial launches since the class closed, or was last changed."
                      trialClaim:
                        description: "The NodeClaim of the latest trial."
                        type: "string"
                      nextTrialAt:
                        description: "From this time on, the class may launch one machine as a trial."
                        type: "string"
                        format: "date-time"
                      revision:
                        description: "A digest of the class and its NodePools, which shows a change."
                        type: "string"
                    required:
                      - "name"
                      - "launchesAllowed"
                      - "reason"
                conditions:
                  type: "array"
                  items:
                    type: "object"
                    properties:
                      type:
                        type: "string"
                      status:
                        type: "string"
                        enum:
                          - "True"
                          - "False"
                          - "Unknown"
                      reason:
                        type: "string"
                      message:
                        type: "string"
                      observedGeneration:
                        type: "integer"
                      lastTransitionTime:
                        type: "string"
                        format: "date-time"
                    required:
                      - "type"
                      - "status"
                      - "reason"
                      - "message"
                      - "lastTransitionTime"
                  x-kubernetes-list-type: "map"
                  x-kubernetes-list-map-keys:
                    - "type"
---
apiVersion: "apiextensions.k8s.io/v1"
kind: "CustomResourceDefinition"
metadata:
  name: "shimmachinepools.infrastructure.autoprovision.dev"
  labels:
    app.kubernetes.io/name: "autoprovision"
    cluster.x-k8s.io/v1beta2: "v1alpha1"
  annotations:
    argocd.argoproj.io/sync-options: "Prune=false,Delete=false"
    helm.sh/resource-policy: "keep"
spec:
  group: "infrastructure.autoprovision.dev"
  names:
    kind: "ShimMachinePool"
    listKind: "ShimMachinePoolList"
    plural: "shimmachinepools"
    singular: "shimmachinepool"
  scope: "Namespaced"
  versions:
    - name: "v1alpha1"
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: "object"
          description: "The infrastructure of the operator's own MachinePools, which never have a machine."
          properties:
            apiVersion:
              type: "string"
            kind:
              type: "string"
            metadata:
              type: "object"
            spec:
              type: "object"
            status:
              default:
                ready: true
                replicas: 0
              type: "object"
              properties:
                ready:
                  type: "boolean"
                replicas:
                  type: "integer"
              required:
                - "ready"
                - "replicas"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicy"
metadata:
  name: "autoprovision-confinement"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  failurePolicy: "Fail"
  matchConstraints:
    resourceRules:
      - apiGroups:
          - "autoprovision.dev"
        apiVersions:
          - "*"
        resources:
          - "autoprovisioners"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - ""
        apiVersions:
          - "*"
        resources:
          - "configmaps"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - ""
        apiVersions:
          - "*"
        resources:
          - "secrets"
          - "serviceaccounts"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - "apps"
        apiVersions:
          - "*"
        resources:
          - "deployments"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - "hypershift.openshift.io"
        apiVersions:
          - "*"
        resources:
          - "hostedcontrolplanes"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - "hypershift.openshift.io"
        apiVersions:
          - "*"
        resources:
          - "nodepools"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - "cluster.x-k8s.io"
        apiVersions:
          - "*"
        resources:
          - "machinepools"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - "bootstrap.cluster.x-k8s.io"
        apiVersions:
          - "*"
        resources:
          - "kubeadmconfigs"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - "infrastructure.autoprovision.dev"
        apiVersions:
          - "*"
        resources:
          - "shimmachinepools"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
      - apiGroups:
          - ""
        apiVersions:
          - "*"
        resources:
          - "namespaces"
        operations:
          - "CREATE"
          - "UPDATE"
          - "DELETE"
  matchConditions:
    - name: "operator"
      expression: "request.userInfo.username == \"system:serviceaccount:{{ .Release.Namespace }}:autoprovision\""
  variables:
    - name: "before"
      expression: "dyn(oldObject)"
    - name: "after"
      expression: "dyn(object)"
    - name: "pod"
      expression: "variables.after.spec.template.spec"
    - name: "inControlPlane"
      expression: "[\"hypershift.openshift.io/hosted-control-plane\",\"autoprovision.dev/karpenter\"].exists(key, dyn(namespaceObject).metadata.?labels[?key].orValue('') == 'true')"
    - name: "isBackup"
      expression: "(request.resource.group + '/' + request.resource.resource in [\"/secrets\",\"/serviceaccounts\"]) && request.namespace == \"{{ .Release.Namespace }}\" && request.name.startsWith(\"autoprovision-cluster-\")"
    - name: "hasReservedName"
      expression: "((request.resource.group + '/' + request.resource.resource in [\"apps/deployments\",\"/secrets\",\"/serviceaccounts\"]) && variables.inControlPlane && request.name == \"autoprovision-karpenter\" || (request.resource.group + '/' + request.resource.resource in [\"/configmaps\"]) && variables.inControlPlane && request.name in [\"karpenter-subnets\"] || (request.resource.group + '/' + request.resource.resource in [\"/configmaps\"]) && request.namespace == \"{{ .Release.Namespace }}\" && request.name == \"autoprovision-upgrades\")"
  validations:
    - expression: "!(!(request.resource.group + '/' + request.resource.resource in [\"hypershift.openshift.io/hostedcontrolplanes\"]) && request.operation != 'CREATE') || (((variables.before.metadata.?labels[?\"app.kubernetes.io/managed-by\"].orValue('') == \"autoprovision\" || variables.before.metadata.?annotations[?\"autoprovision.dev/applied\"].hasValue()) || request.operation != 'DELETE' && variables.hasReservedName))"
      message: "autoprovision may change or delete only its own objects"
      reason: "Forbidden"
    - expression: "!(!(request.resource.group + '/' + request.resource.resource in [\"hypershift.openshift.io/hostedcontrolplanes\"]) && request.operation != 'DELETE') || ((variables.after.metadata.?labels[?\"app.kubernetes.io/managed-by\"].orValue('') == \"autoprovision\" || variables.after.metadata.?annotations[?\"autoprovision.dev/applied\"].hasValue()))"
      message: "autoprovision may write only objects that are marked as its own"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"hypershift.openshift.io/hostedcontrolplanes\"])) || (request.operation == 'UPDATE' && variables.before.?spec == variables.after.?spec && variables.before.metadata.?labels == variables.after.metadata.?labels && variables.before.metadata.?ownerReferences == variables.after.metadata.?ownerReferences && variables.before.metadata.?finalizers.orValue([]).filter(name, name != \"autoprovision.dev/nodes\") == variables.after.metadata.?finalizers.orValue([]).filter(name, name != \"autoprovision.dev/nodes\") && variables.before.metadata.?annotations.orValue({}).all(key, key == \"autoprovision.dev/record\" || variables.after.metadata.?annotations[?key] == variables.before.metadata.?annotations[?key]) && variables.after.metadata.?annotations.orValue({}).all(key, key == \"autoprovision.dev/record\" || variables.before.metadata.?annotations[?key] == variables.after.metadata.?annotations[?key]))"
      message: "autoprovision may change only the finalizer autoprovision.dev/nodes and the annotation autoprovision.dev/record here"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"hypershift.openshift.io/nodepools\",\"cluster.x-k8s.io/machinepools\"]) && (request.operation == 'CREATE' || request.operation == 'UPDATE' && !(variables.before.?spec == variables.after.?spec))) || (variables.after.spec.?replicas.orValue(-1) == 0 && !has(variables.after.spec.autoScaling))"
      message: "autoprovision may write only pools with zero replicas"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"apps/deployments\",\"/secrets\",\"/serviceaccounts\"]) && request.operation != 'DELETE' && !variables.isBackup) || (variables.inControlPlane)"
      message: "autoprovision may run Karpenter only in a control plane namespace"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"apps/deployments\"]) && (request.operation == 'CREATE' || request.operation == 'UPDATE' && !(variables.before.spec.template == variables.after.spec.template))) || (variables.pod.?serviceAccountName.orValue(\"\") == variables.after.metadata.name && !variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false) && !variables.pod.?hostIPC.orValue(false) && variables.pod.?volumes.orValue([]).all(volume, !has(volume.hostPath)) && variables.pod.?containers.orValue([]).all(c, !c.?securityContext.?privileged.orValue(false)) && variables.pod.?initContainers.orValue([]).all(c, !c.?securityContext.?privileged.orValue(false)))"
      message: "autoprovision may run only unprivileged pods, under Karpenter's own ServiceAccount"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"/secrets\"]) && request.operation != 'DELETE') || (variables.after.type == 'Opaque')"
      message: "autoprovision may write only Opaque Secrets"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"/configmaps\"]) && request.operation != 'DELETE') || ((request.name.contains(\"autoprovision\") || variables.hasReservedName))"
      message: "autoprovision may write only ConfigMaps with autoprovision in their name"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"/namespaces\"])) || (request.name.matches(\"^autoprovision-.+-[0-9a-f]{16}$\"))"
      message: "autoprovision may write only the namespaces of clusters' Karpenters"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"/namespaces\"]) && (request.operation == 'CREATE' || request.operation == 'UPDATE' && !(variables.before.metadata.?labels == variables.after.metadata.?labels))) || (variables.after.metadata.?labels[?'pod-security.kubernetes.io/enforce'].orValue('') == 'restricted')"
      message: "autoprovision may create only namespaces that enforce restricted pod security"
      reason: "Forbidden"
    - expression: "!((request.resource.group + '/' + request.resource.resource in [\"autoprovision.dev/autoprovisioners\"])) || (size(variables.after.?spec.orValue({})) == 0)"
      message: "autoprovision may create only Autoprovisioners that override nothing"
      reason: "Forbidden"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicyBinding"
metadata:
  name: "autoprovision-confinement"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  policyName: "autoprovision-confinement"
  validationActions:
    - "Deny"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicy"
metadata:
  name: "autoprovision-cloud-tokens"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  failurePolicy: "Fail"
  matchConstraints:
    resourceRules:
      - apiGroups:
          - ""
        apiVersions:
          - "*"
        resources:
          - "serviceaccounts/token"
        operations:
          - "CREATE"
  matchConditions:
    - name: "operator"
      expression: "request.userInfo.username == \"system:serviceaccount:{{ .Release.Namespace }}:autoprovision\""
  validations:
    - expression: "request.name.startsWith(\"autoprovision-cluster-\")"
      message: "autoprovision may ask only for the tokens that its clusters show to their clouds"
      reason: "Forbidden"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicyBinding"
metadata:
  name: "autoprovision-cloud-tokens"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  policyName: "autoprovision-cloud-tokens"
  validationActions:
    - "Deny"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicy"
metadata:
  name: "autoprovision-home-namespaces"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  failurePolicy: "Fail"
  matchConstraints:
    objectSelector:
      matchExpressions:
        - key: "autoprovision.dev/karpenter"
          operator: "Exists"
    resourceRules:
      - apiGroups:
          - ""
        apiVersions:
          - "v1"
        resources:
          - "namespaces"
        operations:
          - "CREATE"
          - "UPDATE"
  validations:
    - expression: "(oldObject != null && object.metadata.?labels[?\"autoprovision.dev/karpenter\"] == oldObject.metadata.?labels[?\"autoprovision.dev/karpenter\"] && object.metadata.?annotations[?\"autoprovision.dev/record\"] == oldObject.metadata.?annotations[?\"autoprovision.dev/record\"] && object.metadata.?annotations[?\"autoprovision.dev/cluster\"] == oldObject.metadata.?annotations[?\"autoprovision.dev/cluster\"] && object.metadata.?annotations[?\"autoprovision.dev/deleted-at\"] == oldObject.metadata.?annotations[?\"autoprovision.dev/deleted-at\"]) || request.userInfo.username == \"system:serviceaccount:{{ .Release.Namespace }}:autoprovision\" || authorizer.group(\"autoprovision.dev\").resource(\"autoprovisionpolicies\").check('update').allowed()"
      message: "only who may write AutoprovisionPolicies may set or change autoprovision.dev labels and annotations of a namespace"
      reason: "Forbidden"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicyBinding"
metadata:
  name: "autoprovision-home-namespaces"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  policyName: "autoprovision-home-namespaces"
  validationActions:
    - "Deny"
---
apiVersion: "v1"
kind: "ServiceAccount"
metadata:
  namespace: "{{ .Release.Namespace }}"
  name: "autoprovision"
  labels:
    app.kubernetes.io/name: "autoprovision"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "autoprovision"
  labels:
    app.kubernetes.io/name: "autoprovision"
rules:
  - apiGroups:
      - "autoprovision.dev"
    resources:
      - "autoprovisionpolicies"
    verbs:
      - "get"
      - "list"
      - "watch"
  - apiGroups:
      - "autoprovision.dev"
    resources:
      - "autoprovisionpolicies/status"
      - "autoprovisioners/status"
    verbs:
      - "patch"
  - apiGroups:
      - ""
    resources:
      - "namespaces"
    verbs:
      - "list"
      - "watch"
  - apiGroups:
      - ""
    resources:
      - "pods"
    verbs:
      - "list"
  - apiGroups:
      - ""
    resources:
      - "events"
    verbs:
      - "create"
  - apiGroups:
      - "autoprovision.dev"
    resources:
      - "autoprovisioners"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "create"
  - apiGroups:
      - ""
    resources:
      - "configmaps"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "create"
      - "patch"
      - "delete"
  - apiGroups:
      - ""
    resources:
      - "secrets"
      - "serviceaccounts"
    verbs:
      - "get"
      - "list"
      - "watch"
  - apiGroups:
      - ""
    resources:
      - "secrets"
      - "serviceaccounts"
    verbs:
      - "create"
      - "patch"
      - "delete"
    resourceNames:
      - "autoprovision-karpenter"
  - apiGroups:
      - "apps"
    resources:
      - "deployments"
    verbs:
      - "get"
      - "list"
      - "watch"
  - apiGroups:
      - "apps"
    resources:
      - "deployments"
    verbs:
      - "create"
      - "patch"
      - "delete"
    resourceNames:
      - "autoprovision-karpenter"
  - apiGroups:
      - "hypershift.openshift.io"
    resources:
      - "hostedclusters"
    verbs:
      - "get"
      - "list"
      - "watch"
  - apiGroups:
      - "hypershift.openshift.io"
    resources:
      - "hostedcontrolplanes"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "patch"
  - apiGroups:
      - "hypershift.openshift.io"
    resources:
      - "nodepools"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "create"
      - "patch"
      - "delete"
  - apiGroups:
      - "cluster.x-k8s.io"
    resources:
      - "machinedeployments"
    verbs:
      - "list"
      - "watch"
  - apiGroups:
      - "infrastructure.cluster.x-k8s.io"
    resources:
      - "awsmachinetemplates"
    verbs:
      - "list"
      - "watch"
  - apiGroups:
      - "cluster.x-k8s.io"
    resources:
      - "clusters"
    verbs:
      - "list"
      - "watch"
  - apiGroups:
      - "cluster.x-k8s.io"
    resources:
      - "machinepools"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "create"
      - "patch"
      - "delete"
  - apiGroups:
      - "bootstrap.cluster.x-k8s.io"
    resources:
      - "kubeadmconfigs"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "create"
      - "patch"
      - "delete"
  - apiGroups:
      - "bootstrap.cluster.x-k8s.io"
    resources:
      - "kubeadmconfigtemplates"
    verbs:
      - "list"
      - "watch"
  - apiGroups:
      - "infrastructure.autoprovision.dev"
    resources:
      - "shimmachinepools"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "create"
      - "patch"
      - "delete"
  - apiGroups:
      - ""
    resources:
      - "namespaces"
    verbs:
      - "get"
      - "create"
      - "patch"
      - "delete"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata:
  name: "autoprovision"
  labels:
    app.kubernetes.io/name: "autoprovision"
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "ClusterRole"
  name: "autoprovision"
subjects:
  - kind: "ServiceAccount"
    namespace: "{{ .Release.Namespace }}"
    name: "autoprovision"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata:
  name: "autoprovision"
  namespace: "{{ .Release.Namespace }}"
  labels:
    app.kubernetes.io/name: "autoprovision"
rules:
  - apiGroups:
      - "coordination.k8s.io"
    resources:
      - "leases"
    verbs:
      - "list"
      - "watch"
      - "create"
      - "patch"
      - "delete"
  - apiGroups:
      - ""
    resources:
      - "secrets"
    verbs:
      - "create"
      - "patch"
      - "delete"
  - apiGroups:
      - ""
    resources:
      - "serviceaccounts"
    verbs:
      - "create"
      - "delete"
  - apiGroups:
      - ""
    resources:
      - "serviceaccounts/token"
    verbs:
      - "create"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata:
  name: "autoprovision"
  namespace: "{{ .Release.Namespace }}"
  labels:
    app.kubernetes.io/name: "autoprovision"
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "Role"
  name: "autoprovision"
subjects:
  - kind: "ServiceAccount"
    namespace: "{{ .Release.Namespace }}"
    name: "autoprovision"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "autoprovision-cluster-api"
  labels:
    app.kubernetes.io/name: "autoprovision"
    cluster.x-k8s.io/aggregate-to-manager: "true"
rules:
  - apiGroups:
      - "infrastructure.autoprovision.dev"
    resources:
      - "shimmachinepools"
    verbs:
      - "get"
      - "list"
      - "watch"
      - "update"
      - "patch"
      - "delete"
---
apiVersion: "apps/v1"
kind: "Deployment"
metadata:
  namespace: "{{ .Release.Namespace }}"
  name: "autoprovision"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  replicas: {{ toJson .Values.replicas }}
  strategy:
    type: "RollingUpdate"
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: "autoprovision"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "autoprovision"
    spec:
      serviceAccountName: "autoprovision"
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: "RuntimeDefault"
      topologySpreadConstraints:
        - topologyKey: "kubernetes.io/hostname"
          maxSkew: 1
          whenUnsatisfiable: "ScheduleAnyway"
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "autoprovision"
        - topologyKey: "topology.kubernetes.io/zone"
          maxSkew: 1
          whenUnsatisfiable: "ScheduleAnyway"
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "autoprovision"
      containers:
        - name: "operator"
          image: {{ toJson .Values.image }}
          args:
            - "run"
            - "--namespace={{ .Release.Namespace }}"
            - "--listen=:8080"
            {{- range .Values.args }}
            - {{ replace "$" "$$" . | toJson }}
            {{- end }}
          env:
            - name: "AUTOPROVISION_IMAGE"
              value: {{ toJson .Values.image }}
            - name: "UNLEASH_API_TOKEN"
              valueFrom:
                secretKeyRef:
                  name: "autoprovision-unleash"
                  key: "token"
                  optional: true
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - name: "metrics"
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: "/healthz"
              port: "metrics"
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: "/readyz"
              port: "metrics"
            timeoutSeconds: 5
            periodSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop:
                - "ALL"
          terminationMessagePolicy: "FallbackToLogsOnError"
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
---
apiVersion: "policy/v1"
kind: "PodDisruptionBudget"
metadata:
  namespace: "{{ .Release.Namespace }}"
  name: "autoprovision"
  labels:
    app.kubernetes.io/name: "autoprovision"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: "AlwaysAllow"
  selector:
    matchLabels:
      app.kubernetes.io/name: "autoprovision"
