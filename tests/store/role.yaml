# All that the store may do.
apiVersion: v1
kind: ServiceAccount
metadata: {name: store}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: store}
rules:
- {apiGroups: [modelshard.dev], resources: [trainedmodels], verbs: [get, list, watch]}
- {apiGroups: [modelshard.dev], resources: [trainedmodels/status], verbs: [patch]}
- {apiGroups: [modelshard.dev], resources: [modelshards], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [modelconfig-default-0], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: store}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: store}
subjects: [{kind: ServiceAccount, name: store}]
