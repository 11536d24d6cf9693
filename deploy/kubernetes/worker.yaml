# A worker needs no probe: its supervisor replaces its processes, and if that freezes, its leases
# run out and other workers take the runs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanout-worker
spec:
  minReadySeconds: 20 # a version that cannot load its capabilities exits, and stops the rollout
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: fanout-worker }
  template:
    metadata:
      labels: { app: fanout-worker }
    spec:
      terminationGracePeriodSeconds: 45 # longer than FANOUT_DRAIN_SECONDS
      containers:
        - name: fanout
          image: fanout
          # Left to itself, it would start a process for each of the node's cores.
          args: [worker, --capabilities=count.py, --processes=1, --concurrency=100]
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
