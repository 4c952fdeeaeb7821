//! The host paths that sandboxed commands require. Relative paths are relative to the user's home directory.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    config::{Preset, Runtime},
    launcher::{
        CommandSpec,
        user_paths::{get_home_directory, get_path_variable, resolve_user_path},
    },
};

/// Excludes `/run` and `/var`, because their sockets accept connections even on a read-only mount.
const SYSTEM_PATHS: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/sys",
    "/nix/store",
    "/var/lib/ca-certificates",
    "/home/linuxbrew/.linuxbrew",
    // Often a symlink into `/run`.
    "/etc/resolv.conf",
];

/// Paths that contain programs and no credentials.
const TOOLCHAIN_PATHS: &[&str] = &[
    ".rustup",
    ".cargo/bin",
    ".cargo/env",
    ".nvm",
    ".volta",
    ".bun/install/global",
    ".pyenv",
    ".rbenv",
    ".asdf",
    ".tool-versions",
    ".sdkman/candidates",
    ".local/bin",
    ".local/lib",
    ".local/pipx",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pdm/venv",
    ".local/share/pipx",
    ".local/share/pnpm/global",
    ".local/share/pypoetry/venv",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".config/git/ignore",
];

/// Environment variables that contain the path of a toolchain or of certificates.
const PATH_VARIABLES: &[&str] =
    &["RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"];

/// Siblings of a `bin` directory that its programs load files from.
pub const BIN_SIBLINGS: &[&str] = &["lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg"];
/// Additional siblings for a Go SDK only. Next to `~/go/bin`, the same names contain the user's own repositories.
const GO_SDK_SIBLINGS: &[&str] = &["pkg", "src", "go.env", "VERSION"];

/// Package manager settings. They configure mirrors and proxies, which some networks require for any installation.
pub const PACKAGE_SETTINGS: &[&str] =
    &[".cargo/config.toml", ".npmrc", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".config/go/env"];

/// The keys of [`PACKAGE_SETTINGS`] that take precedence over the proxy variables.
const PROXY_KEYS: &[&str] = &["proxy", "http.proxy", "http-proxy", "https-proxy", "no-proxy", "noproxy"];

/// Returns the part of a file's content that sandboxed commands may read, or `None` to omit the file.
pub type ContentFilter = fn(&str) -> Option<String>;

#[derive(Default)]
pub struct Requirements {
    /// Automatically detected paths. They are mounted read-only unless they are private.
    pub discovered: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Symlinks to create in the private home directory, from relative path to host path.
    pub symlinks: BTreeMap<PathBuf, PathBuf>,
    pub copied_files: Vec<(&'static str, ContentFilter)>,
    /// Settings files that commands read in place of a copy, because they are in `sandbox_read`.
    pub linked_settings: Vec<&'static str>,
}

impl Requirements {
    pub fn collect_defaults() -> Self {
        let mut requirements =
            Requirements { readable: SYSTEM_PATHS.iter().map(PathBuf::from).collect(), ..Requirements::default() };
        requirements.add_symlinks(TOOLCHAIN_PATHS);
        requirements.discovered.extend(PATH_VARIABLES.iter().filter_map(get_path_variable));
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path)
            .filter(|directory| directory.is_absolute())
            .for_each(|directory| requirements.add_program_directory(&directory));
        requirements
            .copied_files
            .extend(PACKAGE_SETTINGS.iter().map(|name| (*name, strip_credentials as ContentFilter)));
        requirements.copied_files.push((".config/mise/config.toml", extract_tool_versions));
        requirements
    }

    /// Adds the configured paths of `runtime` and the files that the variables of `spec` name. Only an agent also gets
    /// the runtime's program and settings.
    pub fn add_runtime(&mut self, runtime: &Runtime, spec: &CommandSpec) {
        let command = if spec.is_agent { &runtime.command[..] } else { &[] };
        let program = command.first().and_then(|name| which::which(name).ok());
        let referenced_paths = command.iter().chain(spec.env.values()).map(PathBuf::from);
        for file in referenced_paths.chain(program).filter(|path| path.is_absolute() && path.is_file()) {
            let real_path = file.canonicalize().unwrap_or_default();
            self.discovered.extend(find_outermost_node_modules(&real_path));
            if let Some(directory) = real_path.parent().filter(|directory| directory.ends_with("bin")) {
                self.add_program_directory(directory);
            }
            self.discovered.push(file);
        }
        if let Some(preset) = runtime.preset.filter(|_| spec.is_agent) {
            self.add_preset(preset);
        }
        self.readable.extend_from_slice(&runtime.sandbox_read);
        self.writable.extend_from_slice(&runtime.sandbox_write);
        for path in runtime.sandbox_read.iter().chain(&runtime.sandbox_write) {
            let name = path.strip_prefix(get_home_directory()).ok().filter(|name| *name != Path::new(""));
            self.symlinks.extend(name.map(|name| (name.to_owned(), path.clone())));
        }
        let is_linked = |name: &str| self.symlinks.keys().any(|link| Path::new(name).starts_with(link));
        let is_writable =
            |name: &str| runtime.sandbox_write.iter().any(|path| resolve_user_path(name).starts_with(path));
        let linked_files = self.copied_files.extract_if(.., |(name, _)| is_linked(name));
        self.linked_settings = linked_files.map(|(name, _)| name).filter(|name| !is_writable(name)).collect();
    }

    /// Omits proxies from the copied package manager settings, because a network namespace has no route to them.
    pub fn remove_proxy_settings(&mut self) {
        for (_, filter) in self.copied_files.iter_mut().filter(|(name, _)| PACKAGE_SETTINGS.contains(name)) {
            *filter = |text| strip_credentials(&strip_proxies(text));
        }
    }

    /// Returns the name and content of the settings files that commands receive. It reads the user's files, because commands can
    /// modify the copies.
    pub fn read_settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let read_file = |name: &str| std::fs::read_to_string(resolve_user_path(name)).ok();
        let copies =
            self.copied_files.iter().filter_map(move |(name, filter)| Some((*name, filter(&read_file(name)?)?)));
        copies.chain(self.linked_settings.iter().filter_map(move |name| Some((*name, read_file(name)?))))
    }

    /// Adds the settings and instructions of `preset`. Its history is excluded, because it contains the user's other
    /// work.
    fn add_preset(&mut self, preset: Preset) {
        let instructions: &[_] = match preset {
            Preset::Claude => {
                &[".claude/CLAUDE.md", ".claude/rules", ".claude/agents", ".claude/commands", ".claude/skills"]
            }
            Preset::Codex => &[".codex/AGENTS.md", ".agents/skills"],
            Preset::Gemini => &[".gemini/GEMINI.md", ".gemini/skills", ".agents/skills"],
            Preset::Opencode => &[".config/opencode/AGENTS.md", ".config/opencode/skills", ".agents/skills"],
        };
        for name in preset.get_settings_files() {
            let filter: ContentFilter =
                if *name == ".claude.json" { extract_api_key } else { |text| Some(text.to_owned()) };
            self.copied_files.push((name, filter));
        }
        self.add_symlinks(instructions);
    }

    fn add_symlinks(&mut self, names: &[&str]) {
        for (name, path) in names.iter().map(|name| (name, resolve_user_path(name))).filter(|(_, path)| path.exists()) {
            self.discovered.push(path.clone());
            self.symlinks.insert(name.into(), path);
        }
    }

    fn add_program_directory(&mut self, directory: &Path) {
        // Skip the home directory and its ancestors, such as `/` and `/home`, which contain much more than programs.
        if get_home_directory().starts_with(directory) {
            return;
        }
        self.discovered.push(directory.to_owned());
        self.discovered.extend(find_outermost_node_modules(directory));
        // The siblings of `~/bin`, `~/.local/bin` and a repository's `bin` are the user's own files.
        let is_installation = |prefix: &&Path| {
            *prefix != get_home_directory() && !prefix.ends_with(".local") && !prefix.join(".git").exists()
        };
        if let Some(prefix) = directory.parent().filter(|_| directory.ends_with("bin")).filter(is_installation)
            && !SYSTEM_PATHS.iter().any(|system_path| directory.starts_with(system_path))
        {
            let go_siblings = if prefix.join("pkg/tool").is_dir() { GO_SDK_SIBLINGS } else { &[] };
            self.discovered.extend(BIN_SIBLINGS.iter().chain(go_siblings).map(|name| prefix.join(name)));
        }
    }
}

fn find_outermost_node_modules(path: &Path) -> Option<PathBuf> {
    path.ancestors().filter(|directory| directory.ends_with("node_modules")).last().map(Path::to_owned)
}

/// Keeps only the `tools` table of mise's settings. Without it, mise's shims run other versions. The other tables can
/// contain secrets.
fn extract_tool_versions(settings: &str) -> Option<String> {
    let tools = settings.parse::<toml::Table>().ok()?.remove_entry("tools")?;
    Some(toml::Table::from_iter([tools]).to_string())
}

fn strip_credentials(text: &str) -> Option<String> {
    let is_safe = |line: &&str| {
        let name = line.split('=').next().unwrap_or_default().to_lowercase();
        let has_userinfo = line.split("://").skip(1).any(|url| url.split('/').next().unwrap_or_default().contains('@'));
        let line = line.to_lowercase();
        !has_userinfo
            && !name.contains("key")
            && !["token", "auth", "password", "secret"].iter().any(|keyword| line.contains(keyword))
    };
    Some(text.lines().filter(is_safe).flat_map(|line| [line, "\n"]).collect())
}

fn strip_proxies(text: &str) -> String {
    let parse_key = |line: &str| line.split(['=', ':']).next().unwrap_or_default().trim().replace('_', "-");
    text.lines().filter(|line| !PROXY_KEYS.contains(&parse_key(line).as_str())).flat_map(|line| [line, "\n"]).collect()
}

/// Keeps only `primaryApiKey`. The rest of `.claude.json` describes the user's other projects and servers.
fn extract_api_key(text: &str) -> Option<String> {
    let settings: Value = serde_json::from_str(text).ok()?;
    Some(json!({ "primaryApiKey": settings.get("primaryApiKey")? }).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_sdk_sources_are_mounted_but_gopath_sources_are_not() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(directory.path().join("sdk/pkg/tool")).unwrap();
        let mut requirements = Requirements::default();
        ["sdk/bin", "go/bin"]
            .iter()
            .for_each(|bin_directory| requirements.add_program_directory(&directory.path().join(bin_directory)));
        assert_eq!(
            ["sdk/src", "go/src"].map(|name| requirements.discovered.contains(&directory.path().join(name))),
            [true, false]
        );
    }

    #[test]
    fn mise_filter_keeps_tool_versions_and_drops_env() {
        let filtered = extract_tool_versions("[env]\nDB = 'made-up'\n[tools]\nnode = '22'");
        assert_eq!(filtered.as_deref(), Some("[tools]\nnode = \"22\"\n"));
    }

    #[test]
    fn package_settings_filter_keeps_mirrors_and_drops_credentials() {
        let text = "registry=https://mirror.example/@acme/\r\n//mirror.example/:_authToken=made-up\n\
                    index-url = https://ana:made-up@mirror.example/simple\nours = { token = 'made-up' }\nkey=made-up";
        assert_eq!(strip_credentials(text).unwrap(), "registry=https://mirror.example/@acme/\n");
    }
}
