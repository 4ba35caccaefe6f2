# An example, which kustomization.yaml leaves out.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: nvmeofd
driver: nvmeofd
deletionPolicy: Delete
