# An example, which kustomization.yaml leaves out.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: fast
provisioner: nvmeofd
allowVolumeExpansion: true
parameters:
  pool: fast
  csi.storage.k8s.io/fstype: xfs
  # transport: tcp
  # For dhchap_key, dhchap_ctrl_key or tls_key, name the same secret twice:
  # csi.storage.k8s.io/controller-publish-secret-name: nvmeofd-keys
  # csi.storage.k8s.io/controller-publish-secret-namespace: nvmeofd
  # csi.storage.k8s.io/node-stage-secret-name: nvmeofd-keys
  # csi.storage.k8s.io/node-stage-secret-namespace: nvmeofd
