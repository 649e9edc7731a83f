apiVersion: v1
kind: Service
metadata:
  name: timerd
spec:
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
---
# Names every pod, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: timerd-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 7071, targetPort: http}
