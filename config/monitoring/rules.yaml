apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: modelshard
spec:
  groups:
  - name: modelshard
    rules:
    - alert: ModelshardRequestsFailing
      expr: |
        sum by (namespace, pool, model) (rate(modelshard_gateway_requests_total{code=~"5.."}[5m]))
          / sum by (namespace, pool, model) (rate(modelshard_gateway_requests_total[5m])) > 0.05
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: Over 5% of the requests to {{ $labels.model }} fail.
        description: See `kubectl -n {{ $labels.namespace }} describe tm {{ $labels.model }}`.
    - alert: ModelshardModelOverloaded
      expr: |
        sum by (namespace, pool, model) (rate(modelshard_gateway_requests_total{code="429"}[5m]))
          / sum by (namespace, pool, model) (rate(modelshard_gateway_requests_total[5m])) > 0.05
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: Over 5% of the requests to {{ $labels.model }} find its queues full.
        description: Add copies with `kubectl -n {{ $labels.namespace }} scale tm {{ $labels.model }} --replicas N`.
    - alert: ModelshardFirstTokenSlow
      expr: |
        histogram_quantile(0.95,
          sum by (namespace, pool, model, le) (rate(modelshard_gateway_first_token_seconds_bucket[10m]))) > 15
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: One request in 20 to {{ $labels.model }} waits over 15 s for its answer to start.
        description: Add copies or threads, or pin the model if it is loaded on demand.
    - alert: ModelshardPoolThrashing
      expr: sum by (namespace, pool, shard) (rate(modelshard_model_evictions_total[10m])) > 0.2
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Shard {{ $labels.shard }} evicts a model more often than every 5 s.
        description: Lower the pool's overcommit, or pin the models that are in steady use.
    - alert: ModelshardModelsNotServed
      expr: max by (namespace, pool, state) (modelshard_controller_models{state=~"failed|unplaced"}) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Pool {{ $labels.pool }} has {{ $value }} {{ $labels.state }} models.
        description: "`kubectl -n {{ $labels.namespace }} get tm` gives each one's reason."
    - alert: ModelshardNoLeader
      expr: absent(modelshard_controller_leader == 1)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No modelshard controller leads.
        description: Loaded models still answer, but no change is acted on. See the controller's pods and logs.
