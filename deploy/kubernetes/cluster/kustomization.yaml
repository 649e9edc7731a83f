# Three nodes on a PostgreSQL that you provide. Beside the base's Secrets it needs:
#
#   timerd-postgres  url
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: timerd
resources:
  - ../base
  - disruption.yaml
patches:
  - path: statefulset.yaml
