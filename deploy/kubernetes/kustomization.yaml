# Set your image and repository here, edit threadcrew.toml, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: threadcrew
resources:
  - namespace.yaml
  - rbac.yaml
  - network-policy.yaml
  - orchestrator.yaml
images:
  - name: threadcrew
    newName: registry.example.com/threadcrew
configMapGenerator:
  - name: threadcrew-config
    files:
      - threadcrew.toml
  - name: threadcrew-project
    literals:
      - REPOSITORY=https://github.com/acme/web.git
