apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: timerd
spec:
  # The others must have the memory for a node's timers while it is away.
  replicas: 3
  podManagementPolicy: Parallel
  # A node is ready before it has taken its share, so a rolling restart pauses for that.
  minReadySeconds: 15
  volumeClaimTemplates: null
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: timerd}
      containers:
        - name: timerd
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # Put the address in brackets if it is IPv6.
            - {name: TIMERD_ADVERTISE, value: "$(POD_IP):7070"}
            - name: TIMERD_POSTGRES
              valueFrom: {secretKeyRef: {name: timerd-postgres, key: url}}
            # Nodes dial each other's addresses, and check the one name that they share.
            - {name: TIMERD_TLS_PEER_NAME, value: timerd}
            - {name: TIMERD_TLS_PEER_CA, value: /etc/timerd/tls/ca.crt}
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the Service sends no more connections here
          volumeMounts:
            - {mountPath: /var/lib/timerd, $patch: delete}
