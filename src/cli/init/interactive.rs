//! Interactive prompts. In non-interactive mode, each prompt returns its default.

use std::io::IsTerminal;

use dialoguer::{Input, Password};

pub struct Prompter {
    pub is_interactive: bool,
}

impl Prompter {
    pub fn new(use_defaults: bool) -> Self {
        Prompter { is_interactive: !use_defaults && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() }
    }

    /// Prefills the input with `suggestion`. Returns `None` if the user submits an empty string.
    pub fn prompt_for_text(&self, question: &str, suggestion: Option<String>) -> anyhow::Result<Option<String>> {
        if !self.is_interactive {
            return Ok(suggestion);
        }
        let input = Input::new().with_prompt(format!("  {question}")).allow_empty(true);
        let answer: String = input.with_initial_text(suggestion.unwrap_or_default()).interact_text()?;
        Ok(Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty()))
    }

    /// Returns the index of the selected entry of `choices`. The default is 0, and any prefix of a choice selects it.
    pub fn prompt_for_choice(&self, question: &str, choices: &[&str]) -> anyhow::Result<usize> {
        if !self.is_interactive {
            return Ok(0);
        }
        let find_index =
            |answer: &str| choices.iter().position(|choice| choice.starts_with(&answer.trim().to_lowercase()));
        let input = Input::new().with_prompt(format!("  {question} ({})", choices.join(", ")));
        let validate_choice =
            |answer: &String| find_index(answer).map(drop).ok_or(format!("answer {}", choices.join(" or ")));
        let answer = input.default(choices[0].to_owned()).validate_with(validate_choice).interact_text()?;
        Ok(find_index(&answer).unwrap_or_default())
    }

    /// Returns true if the user answers yes. The default is no.
    pub fn prompt_for_confirmation(&self, question: &str) -> anyhow::Result<bool> {
        Ok(self.prompt_for_choice(question, &["no", "yes"])? == 1)
    }

    pub fn prompt_for_secret(&self, question: &str) -> anyhow::Result<Option<String>> {
        if !self.is_interactive {
            return Ok(None);
        }
        let input = Password::new().with_prompt(format!("  {question} (hidden; Enter skips)"));
        let answer = input.allow_empty_password(true).report(false).interact()?;
        Ok(Some(answer).filter(|answer| !answer.trim().is_empty()))
    }
}
