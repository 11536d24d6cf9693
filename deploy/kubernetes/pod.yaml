# What all three Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: all
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # Any number may migrate at once, so no pod starts before its tables exist.
        - name: migrate
          args: [migrate]
          image: fanout
          envFrom: &environment
            - configMapRef: { name: fanout }
            - secretRef: { name: fanout }
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: &scratch
            - { name: home, mountPath: /home/fanout }
            - { name: tmp, mountPath: /tmp }
      containers:
        - name: fanout
          envFrom: *environment
          securityContext: *confined
          volumeMounts: *scratch
      volumes:
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
