# The image for agent pods. Add your projects' build tools, and keep only the agents that you use.
#   docker build -t REGISTRY/threadcrew-agent - <deploy/agent.Dockerfile

FROM node:26-bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git ripgrep \
    && rm -rf /var/lib/apt/lists/*
RUN npm install --global --no-fund --no-audit \
        @agentclientprotocol/claude-agent-acp@0.119.2 \
        @agentclientprotocol/codex-acp@2.18.0 \
        @google/gemini-cli@0.72.0 \
        opencode-ai@1.19.6 \
    && npm cache clean --force

# Each task's home directory starts as a copy of /etc/skel, so the agents' settings go there.
RUN mkdir /etc/skel/.gemini \
    && echo '{ "security": { "auth": { "selectedType": "gemini-api-key" } } }' >/etc/skel/.gemini/settings.json \
    && mkdir /etc/skel/.codex \
    && printf '%s\n' 'model_provider = "key"' '[model_providers.key]' 'name = "OpenAI"' \
        'base_url = "https://api.openai.com/v1"' 'env_key = "OPENAI_API_KEY"' 'wire_api = "responses"' \
        >/etc/skel/.codex/config.toml
USER 1000
