apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [selector.yaml, trainer.yaml]
# The generated name carries a hash, so a change to the file restarts the pods.
configMapGenerator:
  - name: upperhand
    files: [upperhand.toml]
images:
  - name: upperhand
    newName: registry.example.com/upperhand
    newTag: 0.1.0
