//! The environment of `setup` and `check`, and how their output is shown.

use crate::support::{project::write_file, *};

#[tokio::test]
async fn check_may_use_colour_and_its_output_is_stripped_before_redaction() {
    let setup = Setup::for_discord().await.with_config("projects.web = { copy = ['.env'], check = 'sh check.sh' }");
    write_file(&setup.project.path.join(".env"), "API_KEY=made-up-key-123\n");
    let script = r#"printf '\033]0;unterminated title\n\033[31mFAIL\033[0m\tcafé made-up-\033[1mkey\033[m-123\n'
                    [ -z "${NO_COLOR+set}" ] && [ -f fixed.css ]"#;
    setup.project.commit_files(&[("check.sh", script)]);
    let (harness, task, builder) = start_harness_with_task(setup).await;
    harness.submit_work(&task, builder, "dark.css").await;

    let notice = harness.expect_notice(&task, "Check failed").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "FAIL\tcafé [secret]");
    for text in [&notice.text, &builder.prompt] {
        assert_contains(text, "café [secret]");
        assert_not_contains(text, "\u{1b}");
    }
    harness.complete_task(&task, builder, "fixed.css").await;
}
