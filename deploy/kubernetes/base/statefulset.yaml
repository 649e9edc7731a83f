apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: timerd
spec:
  # Each replica would be a separate server with timers of its own. For more than one, use ../cluster.
  replicas: 1
  serviceName: timerd-pods
  template:
    spec:
      automountServiceAccountToken: false
      # The Service would add variables that begin as timerd's settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise every mount would open the private data directory to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: timerd
          image: timerd
          env:
            - {name: TIMERD_TLS_CERT, value: /etc/timerd/tls/tls.crt}
            - {name: TIMERD_TLS_KEY, value: /etc/timerd/tls/tls.key}
            - {name: TIMERD_TOKENS, value: /etc/timerd/tokens/tokens}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: http, containerPort: 7071}
          # /healthz passes during recovery, however long that takes. /readyz waits for it.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          # Timers may take 70% of the memory limit. There is no CPU limit, as throttling makes firings late.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Secrets are mounted whole, not by subPath, so that changes reach the running server.
          volumeMounts:
            - {name: data, mountPath: /var/lib/timerd}
            - {name: tls, mountPath: /etc/timerd/tls, readOnly: true}
            - {name: tokens, mountPath: /etc/timerd/tokens, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: timerd-tls, defaultMode: 0440}
        - name: tokens
          secret: {secretName: timerd-tokens, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
