resources:
- pool.yaml
- models.yaml
