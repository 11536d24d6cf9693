# It needs your image, a PostgreSQL, a Secret named fanout and an ingress. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - web.yaml
  - worker.yaml
  - indexer.yaml
  - scaling.yaml # needs KEDA; without it, remove this line and give the workers replicas
images:
  - name: fanout
    newName: fanout # your own image
    newTag: 0.1.0
configMapGenerator:
  - name: fanout
    literals:
      - FANOUT_ALLOWED_HOSTS=fanout.example.com
      - FANOUT_HTTPS=1
      - FANOUT_DRAIN_SECONDS=30
patches:
  - path: pod.yaml
    target:
      kind: Deployment
