# One node with a volume. It needs two Secrets in its namespace:
#
#   timerd-tls     tls.crt, tls.key and ca.crt; the certificate names "timerd" among others
#   timerd-tokens  tokens
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: timerd
resources:
  - service.yaml
  - statefulset.yaml
labels:
  - pairs: {app.kubernetes.io/name: timerd}
    includeSelectors: true
images:
  # Build deploy/Dockerfile, push it, and name it here.
  - {name: timerd, newName: registry.example/timerd, newTag: v0.1.0}
