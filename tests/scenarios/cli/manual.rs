//! Consistency of the manual with the configuration parser.

use std::path::Path;

use crate::support::{
    config_directory::{AGENT_FILE, CONFIG_FILE, create_config_directory, load_from_directory},
    project::write_file,
};

fn read_manual_pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([root.join("README.md")]).filter(|page| page.extension() == Some("md".as_ref()));
    pages.filter_map(|page| Some((page.display().to_string(), std::fs::read_to_string(&page).ok()?))).collect()
}

#[test]
fn every_manual_example_loads() {
    let mut loaded_files = Vec::new();
    for (page, text) in read_manual_pages() {
        for block in text.split("```").skip(1).step_by(2) {
            let (language, example) = block.split_once('\n').unwrap_or_default();
            let example: String = example.lines().map(|line| format!("{}\n", line.trim_start())).collect();
            let name = match language {
                "toml" => CONFIG_FILE,
                "markdown" if example.starts_with("---") => AGENT_FILE,
                "jinja" => "prompts/turn.md",
                _ => continue,
            };
            // Creates the directories and agents that an example assumes the reader has.
            let example = example.replace("\"~/", "\"home/").replace("\"/mnt/", "\"home/");
            let directory = create_config_directory(&[(name, &example)]);
            for path in example.split('"').filter(|literal| literal.starts_with("home/")) {
                std::fs::create_dir_all(directory.path().join(path)).unwrap();
            }
            for (agent, text) in threadcrew::config::BUILT_IN_AGENTS {
                write_file(&directory.path().join(format!("agents/{agent}.md")), text);
            }
            load_from_directory(directory.path()).unwrap_or_else(|error| panic!("{page}: {error}\n{example}"));
            loaded_files.push(name);
        }
    }
    assert!(
        [CONFIG_FILE, AGENT_FILE, "prompts/turn.md"].iter().all(|kind| loaded_files.contains(kind)),
        "{loaded_files:?}"
    );
}

#[test]
fn manual_documents_every_key() {
    let read_page =
        |name: &str| read_manual_pages().into_iter().find(|(read_page, _)| read_page.ends_with(name)).unwrap().1;
    let sections = ["", "[runtimes.a]", "[projects.a]", "[limits]", "[sessions]", "[slack]", "[slack.dm]", "[github]"];
    let sections = sections.into_iter().chain(["[board]", "[[schedules]]"]);
    let files = sections.map(|section| (CONFIG_FILE, format!("{section}\nzzz = 1"), "configuration.md"));
    for (file, text, name) in files.chain([(AGENT_FILE, "---\nzzz: 1\n---".to_owned(), "agents.md")]) {
        let (error, page) =
            (load_from_directory(create_config_directory(&[(file, &text)]).path()).unwrap_err(), read_page(name));
        for key in error.split_once("The keys here are ").unwrap().1.split(", ") {
            let forms = [format!("`{key}`"), format!("[{key}"), format!(".{key}]")];
            assert!(forms.iter().any(|form| page.contains(form)), "docs/{name} does not describe `{key}`");
        }
    }
}
