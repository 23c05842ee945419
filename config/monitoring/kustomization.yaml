# For the Prometheus Operator and Grafana's dashboard sidecar. See docs/monitoring.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: modelshard-system
labels:
- pairs: {app.kubernetes.io/name: modelshard}
resources:
- monitors.yaml
- rules.yaml
configMapGenerator:
- name: modelshard-dashboard
  files: [dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}
