# A throw-away Redis and PostgreSQL for the samples. Their passwords are public and their data dies with the pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - redis.yaml
  - postgres.yaml
configMapGenerator:
  - name: shop-db-seed
    files: [products.sql]
