apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelshard-controller
  namespace: modelshard-system
  labels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
spec:
  replicas: 2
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
      containers:
      - name: controller
        image: modelshard
        args: [controller]
        env:
        - name: MODELSHARD_IMAGE
          value: modelshard
        # The allocator would keep what a burst has freed until the next burst.
        - name: MIMALLOC_PURGE_DELAY
          value: "0"
        - name: MODELSHARD_ADMIN_LISTEN
          value: 0.0.0.0:9090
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
        resources:
          requests: {cpu: 50m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: modelshard-controller
  namespace: modelshard-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
