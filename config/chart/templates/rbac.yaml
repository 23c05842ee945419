{{- /* Generated from config/controller/rbac.yaml by tests/generated. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: modelshard-controller
  namespace: {{ quote $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: modelshard-controller
rules:
- apiGroups: [modelshard.dev]
  resources: [modelpools, trainedmodels]
  verbs: [get, list, watch]
- apiGroups: [modelshard.dev]
  resources: [modelpools/status, modelshards/status, trainedmodels/status]
  verbs: [patch]
# Some clusters ask for this before they accept an owner reference that blocks deletion.
- apiGroups: [modelshard.dev]
  resources: [modelpools/finalizers, modelshards/finalizers]
  verbs: [update]
- apiGroups: [modelshard.dev]
  resources: [modelshards]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [services, serviceaccounts]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
# Only to hand on to each pool's agents, for their own namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [""]
  resources: [events, secrets]
  verbs: [create]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [ingresses, networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: modelshard-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- apiGroups: [modelshard.dev]
  resources: [modelpools, modelshards, trainedmodels]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: modelshard-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
- apiGroups: [modelshard.dev]
  resources: [modelpools, trainedmodels, trainedmodels/scale]
  verbs: [get, create, update, patch, delete, deletecollection]
# To drain one.
- apiGroups: [modelshard.dev]
  resources: [modelshards]
  verbs: [patch]
{{- range .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  {{- if . }}
  namespace: {{ quote . }}
  {{- end }}
  name: modelshard-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: modelshard-controller}
subjects:
- {kind: ServiceAccount, name: modelshard-controller, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: modelshard-leader
  namespace: {{ quote $.Release.Namespace }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: modelshard-leader
  namespace: {{ quote $.Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: modelshard-leader}
subjects:
- {kind: ServiceAccount, name: modelshard-controller, namespace: {{ quote $.Release.Namespace }}}
