apiVersion: v1
kind: Service
metadata:
  name: demur
spec:
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# Resolves to every pod, which is how docker/prometheus/prometheus.yml finds them.
apiVersion: v1
kind: Service
metadata:
  name: demur-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - { name: http, port: 8000, targetPort: http }
