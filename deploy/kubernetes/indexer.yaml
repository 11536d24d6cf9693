apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanout-indexer
spec:
  replicas: 1
  selector:
    matchLabels: { app: fanout-indexer }
  template:
    metadata:
      labels: { app: fanout-indexer }
    spec:
      containers:
        - name: fanout
          image: fanout
          args: [indexer]
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1Gi }
