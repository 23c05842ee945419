{{- /* Generated from config/controller/deployment.yaml by tests/generated. */}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelshard-controller
  namespace: {{ quote $.Release.Namespace }}
  labels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: modelshard-controller
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
      - name: controller
        image: {{ required "set image to the modelshard image that you pushed" .Values.image | quote }}
        args: [controller]
        env:
        - name: MODELSHARD_IMAGE
          value: {{ quote .Values.image }}
        # The allocator would keep what a burst has freed until the next burst.
        - name: MIMALLOC_PURGE_DELAY
          value: "0"
        - name: MODELSHARD_ADMIN_LISTEN
          value: 0.0.0.0:9090
        {{- with .Values.namespaces }}
        - name: MODELSHARD_NAMESPACES
          value: {{ join "," . | quote }}
        {{- end }}
        ports:
        - {name: admin, containerPort: 9090}
        readinessProbe:
          httpGet: {path: /readyz, port: admin}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: admin}
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: modelshard-controller
  namespace: {{ quote $.Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
