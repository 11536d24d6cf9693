apiVersion: apps/v1
kind: Deployment
metadata:
  name: fanout-web
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: fanout-web }
  template:
    metadata:
      labels: { app: fanout-web }
    spec:
      containers:
        - name: fanout
          image: fanout
          args: [serve, --host=0.0.0.0]
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Only readiness asks the database, so that an outage restarts nothing.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # it goes on serving until the Service has let go of it
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: fanout-web
spec:
  selector: { app: fanout-web }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fanout-web
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: fanout-web }
