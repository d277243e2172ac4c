# The volume that holds the Hub's models. Every node that runs engines must be able to mount it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: tokendyno-weights, namespace: NAMESPACE}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 500Gi}}
