# Set the images below and the server in controller.yaml, and then: kubectl apply -k csi/deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [driver.yaml, controller.yaml, node.yaml]
images:
  # Built from csi/Containerfile.
  - {name: nvmeofd-csi, newName: REGISTRY/nvmeofd-csi, newTag: VERSION}
  # Kubernetes' own sidecars. REGISTRY is the project's public registry, or your mirror of it.
  - {name: csi-provisioner, newName: REGISTRY/sig-storage/csi-provisioner, newTag: v5.3.0}
  - {name: csi-attacher, newName: REGISTRY/sig-storage/csi-attacher, newTag: v4.9.0}
  - {name: csi-resizer, newName: REGISTRY/sig-storage/csi-resizer, newTag: v1.14.0}
  - {name: csi-snapshotter, newName: REGISTRY/sig-storage/csi-snapshotter, newTag: v8.3.0}
