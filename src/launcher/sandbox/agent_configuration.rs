//! The parsed variables and settings that the user has configured for an agent.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{config::Preset, launcher::proxy::extract_service_settings, secrets::parse_settings_file};

pub struct AgentConfiguration {
    /// The variables that the agent inherits, without those that contain settings.
    env: BTreeMap<String, String>,
    settings: Vec<Value>,
}

impl AgentConfiguration {
    /// `files` has the name and content of each settings file. A preset's variable with a JSON object, such as
    /// `OPENCODE_CONFIG_CONTENT`, also counts as one.
    pub fn parse(variables: &BTreeMap<String, String>, files: &[(&str, String)]) -> Self {
        let mut settings = Vec::from_iter(files.iter().map(|(name, text)| parse_settings_file(name, text)));
        let mut env = BTreeMap::new();
        for (name, value) in variables {
            match Preset::is_agent_variable(name).then(|| parse_settings_file(name, value)) {
                Some(object @ Value::Object(_)) => settings.push(object),
                _ => _ = env.insert(name.clone(), value.clone()),
            }
        }
        AgentConfiguration { env, settings }
    }

    /// Returns the text in which to search for URLs: the variables, and the settings that name a service.
    pub fn format_services(&self) -> String {
        let variables = self.env.iter().map(|(name, value)| format!("{name}={value}\n"));
        variables.chain(self.settings.iter().map(|settings| extract_service_settings("", settings))).collect()
    }

    /// Returns the value of the variable `name` in the settings' `env`, or else in the agent's environment.
    pub fn get_variable(&self, name: &str) -> Option<String> {
        match self.settings.iter().find_map(|settings| settings["env"].get(name)) {
            Some(value) => Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
            None => self.env.get(name).cloned(),
        }
    }

    /// Returns the ids of the model providers that the settings define or select.
    pub fn list_providers(&self) -> BTreeSet<&str> {
        let mut providers = BTreeSet::new();
        for settings in &self.settings {
            // Gemini CLI's login method.
            providers.extend(settings["security"]["auth"]["selectedType"].as_str());
            // The remaining keys are opencode's.
            providers.extend(settings["provider"].as_object().into_iter().flatten().map(|(id, _)| id.as_str()));
            let sections = ["agent", "mode", "command"].into_iter().filter_map(|key| settings[key].as_object());
            let models = sections.flatten().map(|(_, entry)| &entry["model"]);
            let models = models.chain([&settings["model"], &settings["small_model"]]);
            providers.extend(models.filter_map(|model| Some(model.as_str()?.split_once('/')?.0)));
            let used_models = ["recent", "favorite"].into_iter().filter_map(|key| settings[key].as_array()).flatten();
            providers.extend(used_models.filter_map(|model| model["providerID"].as_str()));
        }
        providers
    }
}
