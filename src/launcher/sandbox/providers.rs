//! The hosts that each preset contacts. In a host, `{NAME}` stands for the value of that variable.

use crate::config::Preset;

pub struct PresetHosts {
    /// The hosts of the default model and login.
    pub default_hosts: &'static [&'static str],
    pub nonessential_hosts: &'static [&'static str],
    pub providers: &'static [Provider],
}

/// A model provider whose hosts are allowed only if the user has a key, a login or settings for it.
pub struct Provider {
    /// Its key in a login or settings file.
    pub id: &'static str,
    /// Setting any of these selects it.
    pub variables: &'static [&'static str],
    pub hosts: &'static [&'static str],
}

const fn define_provider(
    id: &'static str,
    variables: &'static [&'static str],
    hosts: &'static [&'static str],
) -> Provider {
    Provider { id, variables, hosts }
}

pub fn get_preset_hosts(preset: Preset) -> PresetHosts {
    match preset {
        Preset::Claude => PresetHosts {
            default_hosts: &["api.anthropic.com", "platform.claude.com"],
            nonessential_hosts: &[
                "http-intake.logs.us5.datadoghq.com",
                "browser-intake-us5-datadoghq.com",
                "downloads.claude.ai",
                "mcp-proxy.anthropic.com",
            ],
            providers: CLAUDE_PROVIDERS,
        },
        Preset::Codex => {
            PresetHosts { default_hosts: OPENAI_HOSTS, nonessential_hosts: &["ab.chatgpt.com"], providers: &[] }
        }
        Preset::Gemini => PresetHosts {
            default_hosts: &[
                "generativelanguage.googleapis.com",
                "cloudcode-pa.googleapis.com",
                "oauth2.googleapis.com",
            ],
            // The second one serves the account's email address, but also accepts uploads to any account.
            nonessential_hosts: &["play.googleapis.com", "www.googleapis.com"],
            providers: GEMINI_PROVIDERS,
        },
        // Its own provider needs no key, and the second host serves the catalog of models.
        Preset::Opencode => PresetHosts {
            default_hosts: &["opencode.ai", "models.opencode.ai"],
            nonessential_hosts: &[],
            providers: OPENCODE_PROVIDERS,
        },
    }
}

const OPENAI_HOSTS: &[&str] = &["api.openai.com", "chatgpt.com", "auth.openai.com"];
const BEDROCK_HOSTS: &[&str] = &[
    "bedrock-runtime.{AWS_REGION}.amazonaws.com",
    "bedrock.{AWS_REGION}.amazonaws.com",
    "sts.{AWS_REGION}.amazonaws.com",
];
const VERTEX_HOSTS: &[&str] = &[
    "aiplatform.googleapis.com",
    "{CLOUD_ML_REGION}-aiplatform.googleapis.com",
    "{GOOGLE_CLOUD_LOCATION}-aiplatform.googleapis.com",
    "{GOOGLE_VERTEX_LOCATION}-aiplatform.googleapis.com",
    "oauth2.googleapis.com",
];

const CLAUDE_PROVIDERS: &[Provider] = &[
    define_provider("bedrock", &["CLAUDE_CODE_USE_BEDROCK"], BEDROCK_HOSTS),
    define_provider("vertex", &["CLAUDE_CODE_USE_VERTEX"], VERTEX_HOSTS),
    define_provider("foundry", &["CLAUDE_CODE_USE_FOUNDRY"], &["{ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com"]),
];

const GEMINI_PROVIDERS: &[Provider] = &[define_provider(
    "vertex-ai",
    &["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_API_KEY", "GOOGLE_CLOUD_LOCATION"],
    VERTEX_HOSTS,
)];

/// The most common providers, and those whose host is in their SDK. The user's copy of opencode's catalog has the rest.
const OPENCODE_PROVIDERS: &[Provider] = &[
    define_provider("amazon-bedrock", &["AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID"], BEDROCK_HOSTS),
    define_provider("anthropic", &["ANTHROPIC_API_KEY"], &["api.anthropic.com"]),
    define_provider("azure", &["AZURE_API_KEY"], &["{AZURE_RESOURCE_NAME}.openai.azure.com"]),
    define_provider("cerebras", &["CEREBRAS_API_KEY"], &["api.cerebras.ai"]),
    define_provider("cloudflare-ai-gateway", &["CLOUDFLARE_GATEWAY_ID"], &["gateway.ai.cloudflare.com"]),
    define_provider("cohere", &["COHERE_API_KEY"], &["api.cohere.com"]),
    define_provider("deepinfra", &["DEEPINFRA_API_KEY"], &["api.deepinfra.com"]),
    define_provider("deepseek", &["DEEPSEEK_API_KEY"], &["api.deepseek.com"]),
    define_provider("github-copilot", &[], &["api.githubcopilot.com"]),
    define_provider(
        "google",
        &["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"],
        &["generativelanguage.googleapis.com"],
    ),
    define_provider("google-vertex", &["GOOGLE_VERTEX_PROJECT"], VERTEX_HOSTS),
    define_provider("google-vertex-anthropic", &[], VERTEX_HOSTS),
    define_provider("groq", &["GROQ_API_KEY"], &["api.groq.com"]),
    define_provider("mistral", &["MISTRAL_API_KEY"], &["api.mistral.ai"]),
    define_provider("openai", &["OPENAI_API_KEY"], OPENAI_HOSTS),
    define_provider("openrouter", &["OPENROUTER_API_KEY"], &["openrouter.ai"]),
    define_provider("perplexity", &["PERPLEXITY_API_KEY"], &["api.perplexity.ai"]),
    define_provider("togetherai", &["TOGETHER_API_KEY"], &["api.together.xyz"]),
    define_provider("venice", &["VENICE_API_KEY"], &["api.venice.ai"]),
    define_provider("vercel", &["AI_GATEWAY_API_KEY"], &["ai-gateway.vercel.sh"]),
    define_provider("xai", &["XAI_API_KEY"], &["api.x.ai"]),
];
