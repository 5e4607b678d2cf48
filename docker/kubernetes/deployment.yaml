apiVersion: apps/v1
kind: Deployment
metadata:
  name: demur
spec:
  # No `replicas`: the autoscaler owns it.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  template:
    spec:
      automountServiceAccountToken: false
      # Or the Service named demur would set DEMUR_PORT to its own address.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: demur }
      containers:
        - name: demur
          image: demur
          env:
            - { name: DEMUR_MODELS, value: /models }
            # Serves on after SIGTERM, while the load balancers learn that the pod is going.
            - { name: DEMUR_DRAIN_TIME, value: "10" }
            - { name: DEMUR_SHUTDOWN_TIMEOUT, value: "20" }
            - { name: DEMUR_THREADS, value: "1" }
            # 1 GiB. With 512 MiB for uploads, that leaves the models 512 MiB of the limit below.
            - { name: DEMUR_MAX_DECODE_BYTES, value: "1073741824" }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
