apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: timerd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: timerd}
