# Denies all ingress to agent pods. Only agent pods may connect to the orchestrator, which serves the MCP tools.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: threadcrew-agents
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: threadcrew-agent
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: threadcrew
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: threadcrew
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: threadcrew-agent
