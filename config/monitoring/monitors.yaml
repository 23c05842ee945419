apiVersion: v1
kind: Service
metadata:
  name: modelshard-controller-metrics
  labels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
  ports:
  - {name: admin, port: 9090, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: modelshard-controller
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: modelshard, app.kubernetes.io/component: controller}
  endpoints:
  # The controller's `namespace` label names a pool's namespace, not its own.
  - {port: admin, honorLabels: true}
---
# Pools come and go in any namespace, and their pods can be found without a Service in each.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: modelshard-pools
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
    - {key: modelshard.dev/pool, operator: Exists}
  podMetricsEndpoints:
  - port: admin
